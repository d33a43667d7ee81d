"""Running ops on a TensorFlow server."""

from __future__ import annotations

import sys
import threading
from typing import Any

from ..._errors import TfconfError
from ..live import Live, Maker
from .reading import Reading, seen

_DEVICE = "/job:worker/replica:0/task:0"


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


def read_server(live: Live, server: str) -> Reading:
    if live.latest.maker is not Maker.EAGER:
        return seen("this process, for a Session or Server of its own")
    return seen(server if any("/job:worker/" in one.name for one in live.tf.config.list_logical_devices()) else None)
