"""Locations on the local disk, fsspec and HTTP."""

import functools
import http.server
import pickle
import threading

import pytest
from pyarrow import fs

from spanwise import core


@pytest.fixture(params=["local", "subtree", "fsspec"])
def directory(request, tmp_path):
    if request.param == "subtree":
        return core.resolve_location(
            "top", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
        )
    if request.param == "fsspec":
        pytest.importorskip("fsspec")
        return core.resolve_location(f"memory://{tmp_path.name}")
    return core.resolve_location(tmp_path)


def test_failed_write_keeps_the_previous_file_and_no_temporary_file(directory):
    def write_half():
        with file.create() as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    file = directory / "new" / "a.gz"
    file.write_bytes(b"whole")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [info.base_name for info in file.parent.list_children()] == ["a.gz"]
    (listed_file,) = core.list_files(directory / "*" / "*.gz")
    assert pickle.loads(pickle.dumps(listed_file)).read_bytes() == b"whole"
    listed_file.check_unchanged()
    file.write_bytes(b"longer now")
    with pytest.raises(core.DataError, match="changed while"):
        listed_file.check_unchanged()


def test_readers_have_independent_positions(directory):
    (directory / "a").write_bytes(b"abc")
    with (directory / "a").open() as first, (directory / "a").open() as second:
        assert (first.read(2), second.read(1), first.read(1)) == (b"ab", b"a", b"c")


@pytest.mark.parametrize(
    "url",
    [
        "s3://id:hunter2@bucket/a",
        "s3://id:hunter2/more@bucket/a",
        "http://127.0.0.1/a.csv?X-Amz-Signature=hunter2",
        "http://127.0.0.1/a.csv?sv=1&sig=hunter2",
    ],
)
def test_url_credentials_are_rejected_without_being_printed(url):
    with pytest.raises(core.ConfigError, match="credentials") as caught:
        core.resolve_location(url)
    assert "hunter2" not in str(caught.value)


class WebHandler(http.server.SimpleHTTPRequestHandler):
    """Serves byte ranges, or omits the length, if the query requests it."""

    def do_GET(self):
        byte_range = self.headers["Range"]
        if not (byte_range and self.path.endswith("?ranges")):
            return super().do_GET()
        first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:
            data = file.read()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return self.wfile.write(data)

    def send_header(self, keyword, value):
        if not (keyword == "Content-Length" and self.path.endswith("?unsized")):
            super().send_header(keyword, value)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server_url(tmp_path):
    pytest.importorskip("aiohttp")
    handler = functools.partial(WebHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("query", ["", "?ranges", "?unsized"])
@pytest.mark.parametrize("content", [b"", b"x", bytes(range(256)) * 100], ids=len)
def test_http_supports_random_access_on_any_server(server_url, tmp_path, query, content):
    (tmp_path / "a.bin").write_bytes(content)
    (file,) = core.list_files(f"{server_url}/a.bin{query}")
    assert (file.name, file.size, str(file)) == (
        "a.bin",
        len(content),
        f"{server_url}/a.bin{query}",
    )
    with pickle.loads(pickle.dumps(file)).open() as stream:
        assert stream.read_at(5, len(content) // 2) == content[len(content) // 2 :][:5]
    assert file.read_bytes() == content
    file.check_unchanged()


def test_missing_url_is_named_in_the_error(server_url):
    with pytest.raises(core.DataError, match=r"b\.csv\?v=1: no such file"):
        core.list_files(f"{server_url}/b.csv?v=1")


def test_list_relative_paths_is_recursive_and_omits_directories(tmp_path):
    (tmp_path / "a/empty").mkdir(parents=True)
    for name in ("b", "a/.hidden"):
        (tmp_path / name).touch()
    assert core.list_relative_paths(core.resolve_location(tmp_path)) == ["a/.hidden", "b"]
    assert core.list_relative_paths(core.resolve_location(tmp_path / "absent")) == []
