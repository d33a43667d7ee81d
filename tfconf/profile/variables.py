"""The environment variables that TensorFlow and its libraries read, and how they override a profile.

This module needs only the standard library.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._errors import Problem
from .._slips import likely_meant
from .._text import quoted, shown, whole_number
from .._timeline import Phase
from .secrets import masked
from .setting import BUILT_IN, Setting, Settings, value_of

CPP_LEVELS = {"debug": "0", "info": "0", "warning": "1", "error": "2", "fatal": "3"}
MASK, GROWTH, ALLOCATOR = "CUDA_VISIBLE_DEVICES", "TF_FORCE_GPU_ALLOW_GROWTH", "TF_GPU_ALLOCATOR"
QUEUES_REMOTE_OPS = "TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE"
BLAS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
POOLS = {"intra_op": "TF_NUM_INTRAOP_THREADS", "inter_op": "TF_NUM_INTEROP_THREADS"}

# TensorFlow honours these, but a profile cannot name them.
_DEBUG_ALLOCATORS = ("cuda_malloc", "memory_guard")
_STEERING = (
    r"(TF|TF2|AUTOGRAPH|KERAS|XLA|ONEDNN|DNNL|CUDA|CUDNN|CUBLAS|NCCL|OMP|GOMP|KMP|MKL|OPENBLAS|BLIS)_"
    r"|(NVIDIA_TF32_OVERRIDE|GOTO_NUM_THREADS|VECLIB_MAXIMUM_THREADS)$"
)
# Terraform and Azure Pipelines use the prefix TF_ too, and their values may be secrets under any name.
_OTHER_TOOLS = r"TF_(VAR|TOKEN|CLI|CLOUD|LOG|PLUGIN_CACHE|WORKSPACE|IN_AUTOMATION|INPUT|BUILD|DATA_DIR|REGISTRY)(_|$)"
# People name variables of their own after these four too, so only these beginnings are known to be a library's.
_READ_UNDER_A_SHARED_PREFIX = {
    "TF": (
        r"CONFIG$|NUM_\w+_THREADS$|(AUTOTUNE|AUTO_MIXED_PRECISION|BFC|COND|COORDINATION_SERVICE|COORDINATOR|CPP|CPU"
        r"|CUBLAS|CUDA|CUDNN|CUFFT|DATA_EXPERIMENT|DEBUG|DETERMINISTIC|DEVICE_MIN|DISABLE|DUMP_GRAPH|EAGER|ENABLE|FORCE"
        r"|FP16|FUNCTION|GPU|GRPC|JIT|MATMUL|MIN_GPU|MKL|ONEDNN|OVERRIDE_GLOBAL|PER_DEVICE|PLUGGABLE_DEVICE|PSS?|ROCM"
        r"|RUN_HANDLER|SET_ONEDNN|SQLITE|SYNC_ON|TRT|USE|XLA)_"
    ),
    "KERAS": r"(BACKEND|HOME|NNX_ENABLED|TORCH_DEVICE|X64_MODE)$|(DISTRIBUTION|MAX|USE)_",
    "XLA": r"FLAGS$|PYTHON_CLIENT_",
    "CUDA": r"(HOME|PATH|VERSION|AUTO_BOOST)$|(CACHE|DEVICE|DISABLE|FORCE|LAUNCH|MANAGED|MODULE|MPS|VISIBLE)_",
}


class Variable(NamedTuple):
    key: str | None  # This setting governs the variable.
    deadline: Phase  # The variable has been read by this phase.
    parse: Callable[[str], Any] = lambda text: None  # It returns the setting's value, or None if the text gives none.
    takes: str = ""  # This describes the accepted values. Only a variable that has it overrides the profile.
    is_list: bool = False  # A profile adds to such a variable, and never replaces it.


def _count(text: str) -> int | None:
    """Read a whole number. It may exceed what a profile accepts, since the job must get the value that it inherited."""
    return int(text) if re.fullmatch(r"\s*\+?[0-9]{1,9}\s*", text) else None


def _level(text: str) -> str | None:
    number = _count(text)
    return None if number is None else ("info", "warning", "error", "fatal")[min(number, 3)]


def _vmodule(text: str) -> dict[str, int] | None:
    pairs = [re.fullmatch(r"([A-Za-z0-9_*?/.-]+)=([0-9]{1,9})", part) for part in text.split(",") if part]
    return {pair[1]: int(pair[2]) for pair in pairs if pair} if pairs and all(pairs) else None


def _switch(text: str) -> bool | None:
    return {"1": True, "true": True, "0": False, "false": False}.get(text.lower())


def _keras(text: str) -> int:
    """Return which Keras this value of TF_USE_LEGACY_KERAS chooses."""
    return 2 if text in ("1", "true", "True") else 3


def _hides_all(text: str) -> str | None:
    """Return "none" if this value of CUDA_VISIBLE_DEVICES hides every GPU."""
    return None if re.match(r"\s*\+?[0-9]|GPU-|MIG-", text) else "none"


_ALLOCATORS = {name: name for name in ("bfc", "cuda_malloc_async")}
TABLE = {
    "TF_CPP_MIN_LOG_LEVEL": Variable("logging.level", Phase.IMPORTED, _level, "0, 1, 2 or 3"),
    "TF_CPP_MAX_VLOG_LEVEL": Variable("logging.verbosity", Phase.IMPORTED, _count, "a whole number"),
    "TF_CPP_VMODULE": Variable("logging.vmodule", Phase.IMPORTED, _vmodule, "file=level,file=level"),
    POOLS["intra_op"]: Variable("threads.intra_op", Phase.DEVICES_MADE, _count, "a whole number"),
    POOLS["inter_op"]: Variable("threads.inter_op", Phase.RUNNING, _count, "a whole number"),
    GROWTH: Variable(
        "memory.growth", Phase.DEVICES_MADE, {"true": True, "false": False}.get, "true or false, in lower case"
    ),
    ALLOCATOR: Variable("memory.gpu_allocator", Phase.DEVICES_MADE, _ALLOCATORS.get, "cuda_malloc_async"),
    "TF_ENABLE_ONEDNN_OPTS": Variable("runtime.onednn", Phase.IMPORTED, _switch, "0 or 1"),
    # The rest do not override the profile. Launchers inject the BLAS limits, and a profile may only narrow the mask.
    **dict.fromkeys(BLAS, Variable("threads.blas", Phase.IMPORTED, whole_number)),
    MASK: Variable("gpus.visible", Phase.LISTED, _hides_all),
    "TF_DETERMINISTIC_OPS": Variable("runtime.deterministic", Phase.IMPORTED, _switch),
    "TF_USE_LEGACY_KERAS": Variable("runtime.keras", Phase.IMPORTED, _keras),
    "PYTHONHASHSEED": Variable("runtime.seed", Phase.STARTED),
    "TF_CONFIG": Variable("cluster.workers", Phase.RUNNING),
    QUEUES_REMOTE_OPS: Variable(None, Phase.NEVER),  # TensorFlow reads it for each op.
    **dict.fromkeys(("XLA_FLAGS", "TF_XLA_FLAGS"), Variable(None, Phase.LISTED, is_list=True)),
    "LD_PRELOAD": Variable(None, Phase.STARTED, is_list=True),
    "PYTHONPATH": Variable(None, Phase.NEVER, is_list=True),
}
# These variables override the profile. Each maps to its setting's key.
LAYER = {name: variable.key for name, variable in TABLE.items() if variable.takes and variable.key}
# People often set these too, so a slip in one of them is worth a warning.
_OFTEN_SET = (
    "TF_AUTOTUNE_THRESHOLD TF_CUDNN_DETERMINISTIC TF_CUDNN_USE_AUTOTUNE TF_CUDNN_WORKSPACE_LIMIT_IN_MB "
    "TF_DUMP_GRAPH_PREFIX TF_ENABLE_ZENDNN_OPTS TF_FORCE_UNIFIED_MEMORY TF_GPU_HOST_MEM_LIMIT_IN_MB "
    "TF_GPU_THREAD_COUNT TF_GPU_THREAD_MODE TF_MIN_GPU_MULTIPROCESSOR_COUNT KERAS_BACKEND KERAS_HOME "
    "AUTOGRAPH_VERBOSITY CUDA_LAUNCH_BLOCKING"
)

LOADERS_OWN = r"LD_|DYLD_|GLIBC_TUNABLES$"
# A variable that is not in the table gets the usual deadline for its prefix. Only the system loader's are certain.
_FAMILIES = {
    rf"{LOADERS_OWN}|MALLOC_|TCMALLOC_|MIMALLOC_|PYTHON": Phase.STARTED,
    r"TF_GPU_|TF_FORCE_GPU_|TF_NUM_": Phase.DEVICES_MADE,
    r"CUDA_": Phase.LISTED,
    r"TF_|TF2_|KERAS_|ONEDNN_|DNNL_|OMP_|KMP_|MKL_|OPENBLAS_": Phase.IMPORTED,
}


def about(name: str) -> Variable:
    """Return what is known about a variable, or else what its prefix suggests."""
    usual = (phase for family, phase in _FAMILIES.items() if re.match(family, name))
    return TABLE.get(name) or Variable(None, next(usual, Phase.NEVER))


def steers(name: str) -> bool:
    """Return whether a variable belongs to TensorFlow, Keras, XLA, CUDA or a BLAS library."""
    return bool(re.match(_STEERING, name)) and not re.match(_OTHER_TOOLS, name)


def is_read(name: str) -> bool:
    """Return whether a variable is in the table, or TensorFlow or one of its libraries is known to read it."""
    prefix, _, rest = name.partition("_")
    return name in TABLE or (steers(name) and bool(re.match(_READ_UNDER_A_SHARED_PREFIX.get(prefix, ""), rest)))


def meant_by(name: str) -> list[str]:
    """Return the well-known variables that this name is likely a slip for."""
    known = [*filter(steers, TABLE), *_OFTEN_SET.split()]
    is_known = (name.upper() if os.name == "nt" else name) in known  # Windows ignores a name's case.
    # Any name is valid here, so one that is only the short start of another, as TF_GPU is, may be the user's own.
    return [] if is_known else likely_meant(name, [other for other in known if len(name) > 0.75 * len(other)])


def adopt(settings: Settings, environ: Mapping[str, str], problems: list[Problem]) -> None:
    """Override `settings` with TensorFlow's variables, and add a warning for each value that is lost or ignored."""
    for name, key in LAYER.items():
        if not (text := environ.get(name)) or text in _DEBUG_ALLOCATORS:
            continue
        value, earlier = TABLE[name].parse(text), settings.get(key)
        if value is None:
            message = f"TensorFlow would ignore {name}={quoted(masked(name, text))}; it takes {TABLE[name].takes}"
            problems.append(Problem(f"{message}, so correct or unset it", key).as_warning())
            continue
        if earlier and (earlier.value, value) == ("debug", "info"):  # TensorFlow's C++ logs treat these alike.
            continue
        if earlier and earlier.value not in (None, value) and earlier.source != f"{BUILT_IN}default.yaml":
            message = f"the variable {name}={text} replaces {shown(earlier.value)} from {earlier.origin}"
            problems.append(
                Problem(f"{message} with {shown(value)}; unset it to get the profile's value", key).as_warning()
            )
        settings[key] = Setting(value, name)


def verbose_key(settings: Settings) -> str | None:
    """Return the key that asks for verbose logs which `logging.level` would hide, if there is one."""
    level = settings.get("logging.level")
    if level and CPP_LEVELS.get(level.value, "0") != "0":
        for key in ("logging.verbosity", "logging.vmodule"):
            value = value_of(settings, key)
            if any(value.values()) if isinstance(value, dict) else value:
                return key
    return None


def admit_verbose_logs(settings: Settings) -> None:
    """Lower a log level that came from a built-in profile, if it would hide verbose logs that the user asked for."""
    if (key := verbose_key(settings)) and settings["logging.level"].built_in:
        settings["logging.level"] = settings[key]._replace(value="info")
