"""Checks a TF_CONFIG. With a broken one, TensorFlow fails obscurely or waits for ever."""

import json
from collections import Counter

from .._text import counted, quoted

VARIABLE = "TF_CONFIG"


def fault(text: str) -> str | None:
    try:
        cause = _cause(text)
    except (ValueError, RecursionError) as error:
        cause = f"it is not valid JSON ({error})"
    return cause and f"the inherited {VARIABLE} is broken: {cause}; correct or unset it"


def addresses(text: str) -> list[str]:
    """Return the address of every task in a TF_CONFIG."""
    config = json.loads(text)
    roles = config.get("cluster", config.get("sparseCluster", {})).values()
    return [str(one) for members in roles for one in (members.values() if isinstance(members, dict) else members or [])]


def _cause(text: str) -> str | None:
    from ..profile import scalars

    if not isinstance(config := json.loads(text), dict):
        return "it is not a JSON object"
    # Kubeflow gives elastic workers a sparseCluster, which names only some of the tasks.
    cluster, task = config.get("cluster", config.get("sparseCluster", {})), config.get("task", {})
    if not isinstance(cluster, dict) or not isinstance(task, dict):
        return '"cluster" and "task" must be objects'
    try:
        uses = Counter(map(scalars.address, addresses(text)))  # A profile's addresses get this check too.
    except (TypeError, scalars.Mismatch, scalars.Refused):
        return "each role must list addresses as host:port, with a port from 1 to 65535"
    if repeated := [address for address, count in uses.items() if count > 1]:
        return f"it lists {repeated[0]} twice, and each task needs an address of its own"
    role, index = str(task.get("type")), str(task.get("index", 0))
    if not task or not cluster or (role == "evaluator" and role not in cluster):
        return None
    if "cluster" not in config and not isinstance(cluster.get(role), dict):
        return None  # a sparse one numbers only its workers: a parameter server lists itself alone, and a chief no one
    if role not in cluster:
        return f"the task's role {quoted(role)} is not in the cluster, which has {', '.join(cluster)}"
    members = cluster[role] or []
    if index not in (members if isinstance(members, dict) else map(str, range(len(members)))):
        return f"the task's index is {index}, but the role {quoted(role)} has {counted(len(members), 'task')}"
    return None
