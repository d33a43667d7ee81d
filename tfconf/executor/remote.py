"""Running ops on a TensorFlow server."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

from .._errors import TfconfError

# HTTP/2's preface and an empty SETTINGS frame. A gRPC server answers with its own SETTINGS, frame type 4.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_DEVICE = "/job:worker/replica:0/task:0"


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


def connect(tf: Any, server: str) -> None:
    cluster = tf.train.ClusterSpec({"worker": [server.removeprefix("grpc://")]})
    try:
        tf.config.experimental_connect_to_cluster(tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, server))
    except tf.errors.OpError as error:
        cause = error.message.partition("\n")[0]
        raise TfconfError(
            f"cannot join {server}: {cause}; it must be a tf.distribute.Server of the job `worker`"
        ) from None
    earlier = threading.getprofile()

    def enter_remote_device(*_: object) -> None:
        sys.setprofile(earlier)
        tf.device(_DEVICE).__enter__()

    threading.setprofile(enter_remote_device)  # the default device is each thread's own
