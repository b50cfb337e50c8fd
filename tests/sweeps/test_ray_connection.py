import socket
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

import memrl


@pytest.fixture
def closed_address():
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unconnected_socket.getsockname()[1]}"


def test_connect_to_ray_rejects_closed_port(run_sweep, closed_address):
    pytest.importorskip("ray")
    with pytest.raises(memrl.InputError, match="no Ray cluster answers"):
        run_sweep(f"agent=random ray={closed_address}")


def test_connect_to_ray_reports_missing_package(run_sweep, closed_address, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(memrl.InputError, match=r"needs the ray extra; run: pip install ray$"):
        run_sweep(f"agent=random ray={closed_address}")


def test_connect_to_ray_rejects_http_server(run_sweep):
    pytest.importorskip("ray")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(memrl.InputError, match="no Ray cluster answers"):
            run_sweep(f"agent=random ray=127.0.0.1:{server.server_port}")
