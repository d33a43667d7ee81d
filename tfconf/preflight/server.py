"""This module checks the addresses of TensorFlow servers, since with a wrong one TensorFlow would wait for ever."""

from __future__ import annotations

import contextlib
import time

from ..host import names
from ..process import time_limit

# This is HTTP/2's preface and an empty SETTINGS frame. A gRPC server answers with its own SETTINGS frame.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_SETTINGS_TYPE = b"\x04"


def is_local(host: str) -> bool:
    """Return whether a name or an IP address leads to this host. Nothing is sent to it."""
    if names.is_own(host):
        return True
    import socket

    with contextlib.suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return False


def wait_for(server: str, seconds: float) -> str | None:
    """Wait for the server. Return None once it answers, or the reason if it has not answered in `seconds`."""
    import socket

    address = names.in_address(server), int(server.rpartition(":")[2])
    began = time.monotonic()
    deadline = began + seconds
    while True:
        try:
            with socket.create_connection(address, max(0.25, deadline - time.monotonic())) as connection:
                connection.sendall(_GREETING)
                connection.settimeout(max(0.25, deadline - time.monotonic()))
                with connection.makefile("rb") as reply:
                    frame_type = reply.read(4)[3:]  # A frame's type follows its three-byte length.
                    if frame_type == _SETTINGS_TYPE:
                        time_limit.note_used(server, time.monotonic() - began)
                        return None
            reason = "what answers there does not speak gRPC"
        except TimeoutError:
            reason = "it does not answer"
        except (OSError, ValueError) as error:
            reason = str(getattr(error, "strerror", None) or error)
        if time.monotonic() + 0.2 >= deadline:
            return reason
        time.sleep(0.2)
