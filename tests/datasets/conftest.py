import hashlib
import pickle
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from pyg_seqrec.datasets.files import SOURCES

FILES = {
    "lastfm": {"LastFM.txt": b"1 10 11 12 13\n2 11 10 11 12 14\n", "LastFM_sample.txt": b"1 14\n"},
    "diginetica": {
        "all_train_seq.txt": pickle.dumps([[5, 6, 7], [6, 5]]),
        "test.txt": pickle.dumps(([[7, 6], [7], [5]], [9, 6, 7])),
    },
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves small stand-ins for two data sets, and points every source at itself."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.requests.append(self.path)

    folder = tmp_path / "served"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.folder, server.requests = folder, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        for name, source in SOURCES.items():
            files = FILES.get(name, {})
            for file, content in files.items():
                (folder / file).write_bytes(content)
            sums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
            local = replace(source, url=server.url, sha256=sums or source.sha256)
            monkeypatch.setitem(SOURCES, name, local)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
