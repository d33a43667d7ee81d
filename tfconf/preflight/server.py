"""Whether a TensorFlow server answers."""

from __future__ import annotations

import time

# HTTP/2's preface and an empty SETTINGS frame. A gRPC server answers with its own SETTINGS, frame type 4.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


def wait_for(server: str, seconds: float) -> str | None:
    """Why the server did not answer in time, if it did not. TensorFlow itself would wait for ever."""
    import socket

    host, _, port = server.removeprefix("grpc://").rpartition(":")
    deadline = time.monotonic() + seconds
    while True:
        try:
            with socket.create_connection(
                (host.strip("[]"), int(port)), max(0.25, deadline - time.monotonic())
            ) as link:
                link.sendall(_GREETING)
                link.settimeout(max(0.25, deadline - time.monotonic()))
                with link.makefile("rb") as reply:
                    if reply.read(4)[3:] == b"\x04":
                        return None
            silence = "what answers there does not speak gRPC"
        except (OSError, UnicodeError) as error:
            silence = (
                "it does not answer" if isinstance(error, TimeoutError) else str(getattr(error, "strerror", error))
            )
        if time.monotonic() + 0.2 >= deadline:
            return silence
        time.sleep(0.2)
