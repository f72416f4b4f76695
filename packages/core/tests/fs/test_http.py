"""HTTP errors, retries and proxies, against a server on loopback."""

import http.server
import os
import threading

import pytest

from spanwise import core
from spanwise.core.fs import retry

pytest.importorskip("aiohttp")

CONTENT = bytes(range(256)) * 10


class RequestHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.content`. Each GET first consumes one of `server.faults`."""

    def do_HEAD(self):
        self.send_content(self.server.status)

    def do_GET(self):
        fault = self.server.faults.pop() if self.server.faults else None
        if fault != "disconnect":
            body = self.send_content(fault if isinstance(fault, int) else self.server.status)
            self.wfile.write(body[: len(body) // 2] if fault == "truncate" else body)

    def send_content(self, status):
        self.server.request_paths.append(self.path)
        body = self.server.content
        if status == 200 and self.headers["Range"] and self.server.supports_ranges:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            status, body = 206, body[first : last + 1]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", self.server.last_modified)
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The backoff delays, which are recorded and skipped."""
    recorded_delays = []
    monkeypatch.setattr(retry.time, "sleep", recorded_delays.append)
    monkeypatch.setattr(retry, "_responsive_origins", set())
    return recorded_delays


@pytest.fixture(params=[True, False], ids=["ranges", "no_ranges"])
def server(request, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        vars(server).update(
            content=CONTENT,
            status=200,
            faults=[],
            request_paths=[],
            supports_ranges=request.param,
            last_modified="Mon, 05 Jan 2026 10:00:00 GMT",
            retry_after="0",
            url=f"http://127.0.0.1:{server.server_port}/a.bin",
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [401, 403])
def test_access_denied_is_not_reported_as_missing(server, delays, status):
    server.status = status
    for operation in (core.list_files, lambda url: core.resolve_location(url).read_bytes()):
        with pytest.raises(core.StorageError, match=rf"a\.bin .*access denied .*{status}"):
            operation(server.url)
    assert delays == []


@pytest.mark.parametrize("fault", [429, 500, 503, "disconnect", "truncate"])
def test_transient_errors_are_retried(server, fault):
    server.faults = [fault] * 5
    assert core.resolve_location(server.url).read_bytes() == CONTENT
    assert server.faults == []


def test_persistent_error_is_storage_error_after_exponential_backoff(server, delays):
    server.status = 503
    with pytest.raises(core.StorageError, match="after 6 attempts: 503"):
        core.list_files(server.url)
    assert len(delays) == 5
    assert all(2**index / 8 <= delay <= 2**index / 4 for index, delay in enumerate(delays))


def test_outage_of_a_responsive_server_is_retried_longer_but_only_once(server, delays):
    core.resolve_location(server.url.replace("a.bin", "b.bin")).read_bytes()
    server.faults = [503] * 20
    assert core.resolve_location(server.url).read_bytes() == CONTENT
    assert sum(delays) > 60
    assert max(delays) <= 8
    server.status = 503
    for attempt_count in (30, 6):
        with pytest.raises(core.StorageError, match=f"after {attempt_count} attempts"):
            core.list_files(server.url)


def test_retry_after_header_sets_the_delay(server, delays):
    server.faults, server.retry_after = [429], "7"
    assert core.resolve_location(server.url).read_bytes() == CONTENT
    assert delays == [7]


def test_proxy_variables_are_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/a.bin"))
    # A request to a proxy has the complete URL as its target.
    assert core.resolve_location(server.url).read_bytes() == CONTENT
    assert set(server.request_paths) == {server.url}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert core.resolve_location(server.url).read_bytes() == CONTENT
    assert server.request_paths[-1] == "/a.bin"


def test_same_size_update_is_detected_and_read(server):
    (file,) = core.list_files(server.url)
    assert file.read_unchanged() == CONTENT
    server.content, server.last_modified = CONTENT[::-1], "Tue, 06 Jan 2026 10:00:00 GMT"
    with pytest.raises(core.DataError, match="changed while"):
        file.check_unchanged()
    assert file.read_bytes() == CONTENT[::-1]
