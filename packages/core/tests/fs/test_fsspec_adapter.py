"""fsspec's listing cache, suppressed errors and URLs, against mock drivers."""

import io
import os
import pickle
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from pyarrow import fs

from spanwise import core
from spanwise.core.fs import retry, temp_directory

fsspec = pytest.importorskip("fsspec")


class CachingFileSystem(fsspec.AbstractFileSystem):
    """A read-only view of `root` that caches listings, as most remote drivers do."""

    protocol = "caching"
    cachable = False

    def __init__(self, root):
        super().__init__()
        self.root, self.errors = root, {}

    def ls(self, path, detail=True, **options):
        if self.errors.get(path):
            raise self.errors[path].pop()
        if path not in self.dircache:
            self.dircache[path] = [
                {
                    "name": child.relative_to(self.root).as_posix(),
                    "type": "directory" if child.is_dir() else "file",
                    "size": child.stat().st_size,
                    "last_modified": datetime.fromtimestamp(child.stat().st_mtime, UTC),
                }
                for child in (self.root / path).iterdir()
            ]
        return self.dircache[path]

    def _open(self, path, mode="rb", **options):
        return io.BytesIO((self.root / path).read_bytes()[: self.size(path)])


class HostFileSystem(fsspec.AbstractFileSystem):
    """Strips the host from paths, as the SFTP and HDFS drivers do. Each file holds its host."""

    protocol = "hosted"

    @classmethod
    def _strip_protocol(cls, path):
        return fsspec.utils.infer_storage_options(path)["path"]

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": fsspec.utils.infer_storage_options(url)["host"]}

    def info(self, path, **options):
        return {"name": path, "type": "file", "size": len(self._open(path).read())}

    def _open(self, path, mode="rb", **options):
        options = self.storage_options
        return io.BytesIO(options.get("account_name", options["host"]).encode())


class AzureFileSystem(HostFileSystem):
    """Paths are `container/key`, as in adlfs."""

    @classmethod
    def _strip_protocol(cls, path):
        parts = fsspec.utils.infer_storage_options(path)
        return parts.get("username", "") + parts["path"]


@pytest.fixture(autouse=True)
def _register_drivers(monkeypatch):
    from fsspec.registry import _registry

    monkeypatch.setattr(retry, "INITIAL_BACKOFF_SECONDS", 0)
    monkeypatch.setitem(_registry, "hosted", HostFileSystem)
    for scheme in ("az", "abfs", "abfss"):
        monkeypatch.setitem(_registry, scheme, AzureFileSystem)


@pytest.fixture
def filesystem(tmp_path):
    for day in (1, 2):
        core.resolve_location(tmp_path / f"days/{day}/a.csv").write_bytes(b"x")
    return CachingFileSystem(tmp_path)


def list_span_names(filesystem):
    return [span.name for span in core.list_spans("days/{span}/*.csv", filesystem)]


def test_new_span_is_listed(filesystem, tmp_path):
    assert list_span_names(filesystem) == ["1", "2"]
    core.resolve_location(tmp_path / "days/3/a.csv").write_bytes(b"x")
    assert list_span_names(filesystem) == ["1", "2", "3"]


def test_files_written_by_another_process_are_readable(filesystem, tmp_path):
    """A Beam driver polls the scratch directory, and then reads what the workers wrote."""
    directory = core.resolve_location("days/1", filesystem)
    assert len(directory.list_children()) == 1
    (tmp_path / "days/1/a.csv").write_bytes(b"longer")
    (tmp_path / "days/1/result").write_bytes(b"result")
    assert (directory / "a.csv").read_bytes() == b"longer"
    assert (directory / "result").read_bytes() == b"result"


def test_same_size_update_is_detected(filesystem, tmp_path):
    (file,) = core.list_files("days/1", filesystem)
    file.check_unchanged()
    mtime = (datetime.now(UTC) + timedelta(hours=1)).timestamp()
    os.utime(tmp_path / file.path, (mtime, mtime))
    with pytest.raises(core.DataError, match="changed while"):
        file.check_unchanged()


def test_symlink_is_listed_as_its_target(filesystem, monkeypatch):
    entries = filesystem.ls("days/1")
    details = {"days/1": {"type": "directory"}, "days/1/a.csv": entries[0]}
    monkeypatch.setattr(filesystem, "info", details.__getitem__)
    monkeypatch.setattr(filesystem, "ls", lambda path, detail: [entries[0] | {"type": "link"}])
    assert [file.name for file in core.list_files("days/1", filesystem)] == ["a.csv"]


def test_failed_scratch_deletion_is_reported(monkeypatch):
    notices = []

    def fail_deletion(location):
        raise core.StorageError("503")

    monkeypatch.setattr(core.Location, "delete", fail_deletion)
    monkeypatch.setattr(temp_directory, "report_notice", notices.append)
    with temp_directory.create_temp_directory("memory://scratch") as directory:
        pass
    assert notices == [f"The scratch directory {directory} was not deleted: 503"]


def test_failed_listing_does_not_omit_a_span(filesystem):
    filesystem.errors["days/2"] = [ConnectionResetError()] * 3
    assert list_span_names(filesystem) == ["1", "2"]
    filesystem.errors["days/2"] = [PermissionError("permission denied")] * 10
    with pytest.raises(core.StorageError, match="days/2 cannot be listed: permission denied"):
        list_span_names(filesystem)


@pytest.mark.parametrize(
    "template",
    [
        "hosted://{}/data/a.csv",
        "hosted://{}:2222/data/a.csv",
        "az://container@{}/data/a.csv",
        "abfss://container@{}.dfs.core.windows.net/data/a.csv",
    ],
)
def test_same_path_on_two_hosts_is_two_files(template):
    urls = [template.format(host) for host in ("first", "second")]
    files = core.list_files([*urls, urls[0]])
    assert [str(pickle.loads(pickle.dumps(file))) for file in files] == urls
    assert [file.read_bytes().partition(b".")[0] for file in files] == [b"first", b"second"]
    assert str(files[0].parent.parent / "b") == urls[0].replace("data/a.csv", "b")


def test_short_azure_account_name_reaches_the_driver():
    location = core.resolve_location("az://container@account")
    assert location.filesystem.handler.fs.storage_options["account_name"] == "account"
    assert str(location / "a") == "az://container@account/a"


def test_same_path_in_two_archives_is_two_files(tmp_path):
    for name in ("first", "second"):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("a.csv", name)
    files = core.list_files([f"zip://*.csv::{tmp_path}/{name}.zip" for name in ("first", "second")])
    assert [file.read_bytes() for file in files] == [b"first", b"second"]
    assert str(files[0]) == f"zip://a.csv::{tmp_path}/first.zip"


def test_same_path_on_two_filesystem_objects_is_two_files(filesystem, tmp_path):
    subtrees = [fs.SubTreeFileSystem(f"{tmp_path}/days/{n}", fs.LocalFileSystem()) for n in "121"]
    assert len(core.list_files([core.resolve_location("a.csv", tree) for tree in subtrees])) == 2


@pytest.mark.parametrize(
    "url", ["az://user:hunter2@account/a", "zip://data/a.csv::hosted://user:hunter2@host/a.zip"]
)
def test_password_is_rejected(url):
    with pytest.raises(core.ConfigError, match="credentials"):
        core.resolve_location(url)
