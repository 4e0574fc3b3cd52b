"""Requests a second and latency of `pyg-seqrec serve`, on the histories of a test split.

    python -m benchmarks.serve MODEL_DIR DATA [--connections 32] [--seconds 20]

The server is a second process. Each connection sends its next request when the last is answered.
"""

import argparse
import itertools
import json
import re
import selectors
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil

from benchmarks.measure import report
from pyg_seqrec.logs import read_log, split_log

CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
TIMEOUT_SECONDS = 10


def encoded_requests(data, k):
    """A request for each test example, in random order."""
    cases = split_log(read_log(data)).test
    requests = []
    for events, first_label in zip(cases.log.to_lists(), cases.first_label, strict=True):
        for end in range(first_label, len(events)):
            body = json.dumps({"items": events[:end], "k": k})
            head = "POST /recommend HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json"
            requests.append(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    np.random.default_rng(0).shuffle(requests)
    return requests


@contextmanager
def server(folder):
    """The server's process and port."""
    command = [sys.executable, "-m", "pyg_seqrec", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (address := re.search(r"http://\S+:(\d+)", process.stdout.readline())):
                sys.exit("the server did not start")
            yield psutil.Process(process.pid), int(address[1])
        finally:
            process.send_signal(signal.SIGINT)


def load(port, requests, connections, seconds):
    """The latency of each good answer, and the number of errors.

    Plain sockets, because an HTTP client library would take as much CPU as the server does.
    A dropped or silent connection counts as an error and is not opened again.
    """
    latencies, errors, pending = [], 0, {}
    deadline = time.perf_counter() + seconds

    def send(connection):
        pending[connection] = time.perf_counter(), bytearray()
        connection.sendall(next(requests))

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ)
            send(connection)
        while pending and (ready := selector.select(TIMEOUT_SECONDS)):
            for key, _ in ready:
                start, answer = pending[key.fileobj]
                answer += (received := key.fileobj.recv(65536))
                head, ended, body = answer.partition(b"\r\n\r\n")
                if received and (not ended or len(body) < int(CONTENT_LENGTH.search(head)[1])):
                    continue
                now = time.perf_counter()
                if received and head.startswith(b"HTTP/1.1 200") and b'"score"' in body:
                    latencies.append(now - start)
                else:
                    errors += 1
                if received and now < deadline:
                    send(key.fileobj)
                else:
                    selector.unregister(key.fileobj)
                    del pending[key.fileobj]
    return latencies, errors + len(pending)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_dir")
    parser.add_argument("data")
    parser.add_argument("--connections", type=int, nargs="+", default=[32])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("-k", type=int, default=10)
    options = parser.parse_args()

    requests, rows = itertools.cycle(encoded_requests(options.data, options.k)), []
    with server(options.model_dir) as (process, port):

        def clocks():
            return np.array(
                [time.perf_counter(), sum(process.cpu_times()[:2]), time.process_time()]
            )

        for connections in options.connections:
            before = clocks()
            latencies, errors = load(port, requests, connections, options.seconds)
            if not latencies:
                sys.exit(f"all {errors} requests failed")
            wall, *cpu = (clocks() - before) / len(latencies)
            times = [*np.percentile(latencies, [50, 99]), *cpu]
            rows.append(
                [connections, f"{1 / wall:,.0f}", errors, *(f"{t * 1e3:.2f}" for t in times)]
            )
    columns = ["connections", "requests/s", "errors", "p50", "p99", "server CPU", "load CPU"]
    report(f"POST /recommend, k={options.k}; times in ms a request", columns, rows)


if __name__ == "__main__":
    main()
