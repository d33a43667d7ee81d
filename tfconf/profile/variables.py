"""All that tfconf knows of the variables that TensorFlow and its libraries read. Standard library only."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._records import NamedTuple
from .._text import whole_number
from .._timeline import Phase

CPP_LEVELS = {"debug": "0", "info": "0", "warning": "1", "error": "2", "fatal": "3"}
MASK, GROWTH, ALLOCATOR = "CUDA_VISIBLE_DEVICES", "TF_FORCE_GPU_ALLOW_GROWTH", "TF_GPU_ALLOCATOR"
BLAS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
POOLS = {"intra_op": "TF_NUM_INTRAOP_THREADS", "inter_op": "TF_NUM_INTEROP_THREADS"}


class Variable(NamedTuple):
    key: str | None  # the setting that governs it
    deadline: Phase  # by then it has been read
    parse: Callable[[str], Any] = lambda text: None  # to the key's value; None where the text has no such meaning
    takes: str = ""  # its forms, in words. Only a variable that has them is a layer of the profile
    is_list: bool = False  # a profile adds to it, and never replaces it


def _count(highest: int) -> Callable[[str], int | None]:
    return lambda text: min(int(text), highest) if re.fullmatch(r"\s*\+?[0-9]{1,9}\s*", text) else None


def _level(text: str) -> str | None:
    number = _count(3)(text)
    return None if number is None else ("info", "warning", "error", "fatal")[number]


def _vmodule(text: str) -> dict[str, int] | None:
    pairs = [re.fullmatch(r"([A-Za-z0-9_*?/.-]+)=([0-9]{1,9})", part) for part in text.split(",") if part]
    return {pair[1]: min(int(pair[2]), 10) for pair in pairs if pair} if pairs and all(pairs) else None


def _switch(text: str) -> bool | None:
    return {"1": True, "true": True, "0": False, "false": False}.get(text.lower())


def _hides_all(text: str) -> str | None:
    return None if re.match(r"\s*\+?[0-9]|GPU-|MIG-", text) else "none"


_ALLOCATORS = {name: name for name in ("bfc", "cuda_malloc_async")}
TABLE = {
    "TF_CPP_MIN_LOG_LEVEL": Variable("logging.level", Phase.IMPORTED, _level, "0, 1, 2 or 3"),
    "TF_CPP_MAX_VLOG_LEVEL": Variable("logging.verbosity", Phase.IMPORTED, _count(4), "a whole number"),
    "TF_CPP_VMODULE": Variable("logging.vmodule", Phase.IMPORTED, _vmodule, "file=level,file=level"),
    POOLS["intra_op"]: Variable("threads.intra_op", Phase.DEVICES_MADE, _count(10000), "a whole number"),
    POOLS["inter_op"]: Variable("threads.inter_op", Phase.RUNNING, _count(10000), "a whole number"),
    GROWTH: Variable(
        "memory.growth", Phase.DEVICES_MADE, {"true": True, "false": False}.get, "true or false, in lower case"
    ),
    ALLOCATOR: Variable("memory.gpu_allocator", Phase.DEVICES_MADE, _ALLOCATORS.get, "cuda_malloc_async"),
    "TF_ENABLE_ONEDNN_OPTS": Variable("runtime.onednn", Phase.IMPORTED, _switch, "0 or 1"),
    # Not layers: launchers inject the first, and a profile may only narrow the mask.
    **dict.fromkeys(BLAS, Variable("threads.blas", Phase.IMPORTED, whole_number)),
    MASK: Variable("gpus.visible", Phase.LISTED, _hides_all),
    "TF_DETERMINISTIC_OPS": Variable("runtime.deterministic", Phase.IMPORTED, _switch),
    "PYTHONHASHSEED": Variable("runtime.seed", Phase.STARTED),
    "TF_CONFIG": Variable("cluster.workers", Phase.RUNNING),
    **dict.fromkeys(("XLA_FLAGS", "TF_XLA_FLAGS"), Variable(None, Phase.LISTED, is_list=True)),
    "LD_PRELOAD": Variable(None, Phase.STARTED, is_list=True),
    "PYTHONPATH": Variable(None, Phase.NEVER, is_list=True),
}
LAYER = {name: variable.key for name, variable in TABLE.items() if variable.takes and variable.key}

LOADERS_OWN = r"LD_|DYLD_|GLIBC_TUNABLES$"
# For any other name: when its family is usually read. That is certain only for the system loader's own.
_FAMILIES = {
    rf"{LOADERS_OWN}|MALLOC_|TCMALLOC_|MIMALLOC_|PYTHON": Phase.STARTED,
    r"TF_GPU_|TF_FORCE_GPU_|TF_NUM_": Phase.DEVICES_MADE,
    r"CUDA_": Phase.LISTED,
    r"TF_|TF2_|KERAS_|ONEDNN_|DNNL_|OMP_|KMP_|MKL_|OPENBLAS_": Phase.IMPORTED,
}


def about(name: str) -> Variable:
    usual = (phase for family, phase in _FAMILIES.items() if re.match(family, name))
    return TABLE.get(name) or Variable(None, next(usual, Phase.NEVER))


def looks_secret(name: str) -> bool:
    return bool(re.search("KEY|TOKEN|SECRET|PASS|CREDENTIAL", name.upper()))
