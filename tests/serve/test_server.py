import asyncio
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest
import uvicorn

from pyg_seqrec import InputError
from pyg_seqrec.serve import run


def test_the_command_serves_until_ctrl_c(trained, tmp_path):
    trained("popular").save(tmp_path)
    command = [sys.executable, "-m", "pyg_seqrec", "serve", tmp_path, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
                answer = client.post("/recommend", json={"items": ["mug-1"], "k": 3})
                foreign = client.get("/health", headers={"host": "shop.test"})
                process.send_signal(signal.SIGINT)
                _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    expected = [item for item, _ in trained("popular").recommend(["mug-1"], 3)]
    assert [entry["item"] for entry in answer.json()["items"]] == expected
    assert foreign.status_code == 400
    assert (process.returncode, errors) == (0, "")


def test_a_taken_port_is_named(trained):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: Address already in use"):
            run(trained("popular"), port=port)


@pytest.mark.parametrize(("host", "port"), [("127.0.0.1", -1), ("127.0.0.1", 65536), ("a..b", 0)])
def test_an_impossible_address_is_refused(trained, host, port):
    with pytest.raises(InputError, match=r"port must be|not an address"):
        run(trained("popular"), host, port)


def test_beyond_loopback_any_host_name_is_served_with_a_warning(trained, monkeypatch, capsys):
    create_server, apps = socket.create_server, []
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: create_server(("127.0.0.1", 0)))
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, _: apps.append(self.config.app))
    run(trained("popular"), "0.0.0.0", 0)
    assert "anyone who can reach it" in capsys.readouterr().out
    client = httpx.AsyncClient(transport=httpx.ASGITransport(apps[0]))
    assert asyncio.run(client.get("http://shop.test/health")).status_code == 200
