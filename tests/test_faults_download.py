"""Downloads that are cut, by the server, by a kill or by a full disk."""

import socketserver
import sys
import threading
from pathlib import Path

import pytest

from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data import download
from tests import faults
from tests.faults import Forked, litter

SERIES = b"0.5 1.5\n" * 40  # any number of its lines is a series too
FRAMINGS = {
    "length": (b"Content-Length: %d\r\n\r\n" % len(SERIES), b""),
    "chunks": (b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % len(SERIES), b"\r\n0\r\n\r\n"),
    "none": (b"\r\n", b""),
}


@pytest.fixture
def server(monkeypatch):
    """Ends its next answers after `cuts` lines each."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            head, tail = FRAMINGS[server.framing]
            body = SERIES[: 8 * server.cuts.pop()] if server.cuts else SERIES + tail
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n" + head + body)

    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        server.framing, server.cuts = "length", []
        urls = {Path("data/series.1D"): f"http://127.0.0.1:{server.server_address[1]}/series.1D"}
        server.fetch = lambda: download.download_missing(urls, bytes, Progress())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_cut_download_is_never_kept(framing, server):
    server.framing, server.cuts = framing, list(range(20, 30))
    with pytest.raises(UserError, match="the connection broke"):
        server.fetch()
    assert not list(Path().rglob("*series*"))
    server.cuts = [20]
    server.fetch()
    assert Path("data/series.1D").read_bytes() == SERIES


@pytest.mark.skipif(sys.platform != "linux", reason="needs to fork")
def test_a_full_disk_and_a_kill_leave_nothing_once_the_download_is_repeated(server):
    status, said = Forked(server.fetch, faults.full(1)).result()
    assert status == 1 and said.startswith("No space is left to write data/series.1D")
    Forked(server.fetch, faults.killed_inside_a_write(80)).result()
    assert list(Path("data").iterdir()) == litter() != []
    server.fetch()
    assert [path.read_bytes() for path in Path("data").iterdir()] == [SERIES]
