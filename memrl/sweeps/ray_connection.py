"""Connects to the Ray cluster at an explicit address.

This is separate from `ray_executor`, because environment variables must be set before `ray` is imported.
"""

import importlib.util
import logging
import os
import re
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from memrl.errors import InputError, make_missing_package_error

_CONNECT_TIMEOUT_SECONDS = 5
_MAX_PORT = 65535
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS_FRAME_TYPE = b"\x04"


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
    """Stay connected to a Ray cluster within the block. An existing connection to it is reused and left open.

    Args:
        address: `HOST:PORT` of the head node.

    Raises:
        InputError: Ray is not installed, `address` is malformed or unreachable, or this process is already
            connected to another cluster.
    """
    if importlib.util.find_spec("ray") is None:
        raise make_missing_package_error("--ray", "the ray extra", "ray")
    host, port = _parse_address(address)
    try:  # `ray.init` would retry for minutes
        _probe_grpc_port(host, port)
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from None

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if host in ("localhost", "127.0.0.1", "::1"):
        # Otherwise Ray replaces loopback with the address that routes to a public DNS server.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if ray.is_initialized():
        current_address = ray.get_runtime_context().gcs_address
        if current_address != address:
            raise InputError(
                f"this process is connected to Ray at {current_address}, not {address}; "
                "use that address, or call ray.shutdown()"
            )
        yield
        return
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        cause = error.__cause__ or error
        raise InputError(f"cannot connect to Ray at {address} from this machine: {cause}") from error
    finally:
        if signal.getsignal(signal.SIGTERM) is not sigterm_handler:  # `ray.init` installs a handler
            signal.signal(signal.SIGTERM, sigterm_handler)
    try:
        yield
    finally:
        ray.shutdown()


def _parse_address(address: str) -> tuple[str, int]:
    """Accept only `HOST:PORT`. With "auto" or an empty address, Ray connects to any cluster that it finds."""
    match = re.fullmatch(r"(?:\[(?P<ipv6>[\da-fA-F:]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})", address)
    if not match or int(match["port"]) > _MAX_PORT:
        raise InputError(f"--ray must be the head node's HOST:PORT, such as 127.0.0.1:6379, got {address!r}")
    return match["ipv6"] or match["host"], int(match["port"])


def _probe_grpc_port(host: str, port: int) -> None:
    """Raise OSError unless the port serves gRPC. The dashboard's port, a common mistake, does not."""
    with socket.create_connection((host, port), _CONNECT_TIMEOUT_SECONDS) as connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        connection.sendall(_HTTP2_PREFACE)
        frame_header = connection.recv(4, socket.MSG_WAITALL)  # a 3-byte length, then the frame type
        if frame_header[3:] != _HTTP2_SETTINGS_FRAME_TYPE:
            raise ConnectionError(f"the server on port {port} is not a gRPC server")
