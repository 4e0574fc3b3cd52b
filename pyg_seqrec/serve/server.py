"""Listening on a port."""

import gc
import ipaddress
import os
import socket
from contextlib import suppress

import uvicorn

from pyg_seqrec.errors import InputError
from pyg_seqrec.recommender import Recommender
from pyg_seqrec.serve.app import LOOPBACK_HOSTS, create_app


def run(recommender: Recommender, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Print the address and serve until Ctrl-C. Port 0 takes any free port."""
    if not 0 <= port <= 65535:
        raise InputError(f"the port must be from 0 to 65535, got {port}")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InputError(f"the host {host!r} is not an address or a known name") from None
    name = f"[{host}]" if ":" in host else host
    is_private = ipaddress.ip_address(address[0]).is_loopback
    app = create_app(recommender, allowed_hosts=[*LOOPBACK_HOSTS, name] if is_private else ["*"])
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=5,
    )
    try:
        listener = socket.create_server(address, family=family, backlog=config.backlog)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot listen on {name} port {port}: {reason}") from None

    with listener, suppress(KeyboardInterrupt):
        # Connections inherit this. Without it an answer's body can wait 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{name}:{listener.getsockname()[1]}"
        audience = "" if is_private else ", to anyone who can reach it"
        print(f"serving {recommender.name} at {url} (Ctrl-C stops it){audience}", flush=True)
        gc.freeze()  # or each full collection stalls every request to walk torch's own objects
        try:
            uvicorn.Server(config).run([listener])
        finally:
            gc.unfreeze()
