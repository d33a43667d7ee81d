"""Tries, in a child process, what could harm this one: loading libraries, starting CUDA, and using TensorFlow.

The child runs this file as a program, in a Python that may lack tfconf. It prints fields of its `Reply` as it goes, so
that the parent knows what it was doing if it crashes.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from . import programs

_MARK = "tfconf-reply:"
_SECONDS, _SECONDS_WITH_TENSORFLOW = 60, 300
CUDA = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # These are CUDA's numbers for a device's attributes.


class CudaDevice(NamedTuple):
    """A device is a card as CUDA reports it. A number that CUDA does not give is 0."""

    bus: str
    total_mib: int = 0
    multiprocessors: int = 0
    major: int = 0
    minor: int = 0


class CudaStart(NamedTuple):
    """This says which file was loaded as the driver's library, and what its `cuInit` returned."""

    library: str | None
    code: int = 0
    load_error: str = ""  # This says why no file was loaded.


class Library(NamedTuple):
    """A native library to load."""

    path: str
    is_global: bool = False  # Its symbols are offered to the libraries that are loaded later.
    answers_to: str | None = None  # TensorFlow will open it by this name.


class Request(NamedTuple):
    """A request says what the child should try, in order."""

    libraries: Sequence[Library] = ()
    cuda: bool = False  # It starts CUDA, and reports the devices in CUDA's order.
    tensorflow: bool = False  # The child imports TensorFlow, which the fields below need.
    ops: Sequence[str] = ()  # It loads these op libraries.
    compile: bool = False  # It compiles a function with XLA.
    survey: bool = False  # It reports TensorFlow's version and GPUs, CUDA's start, mapped files and missing bytecode.
    plug_in_memory: bool = False  # It reports the memory of each device that a plug-in provides.


class Reply(NamedTuple):
    """A reply is how the child ended, and what it had reported by then."""

    ending: programs.Answer
    finished: bool = False
    trying: str | None = None  # The child was loading this file when it ended.
    error: str | None = None  # This says why that file did not load, unless loading it killed the child.
    version: str | None = None
    gpus: int | None = None
    mapped: Sequence[str] = ()
    uncompiled: Sequence[str] = ()  # Even after the import, the packages in these folders have no usable bytecode.
    devices: Sequence[CudaDevice] = ()
    cuda_start: CudaStart | None = None
    plug_in_mib: Mapping[str, int] = {}  # Each device has its total here, under a name such as XPU:0.

    @property
    def failure(self) -> str | None:
        return None if self.finished else self.ending.failure or "ended early"

    @property
    def cause(self) -> str:
        """The fatal line that TensorFlow logged, or else the child's last line."""
        from .._text import concealed

        fatal = re.search(r"^(?:F[0-9]{4} |.*: F ).*?\] (.*)", self.ending.errors, re.MULTILINE)
        return concealed(fatal[1])[:300] if fatal else self.ending.last_error_line or "it printed nothing"


def ask(python: str, request: Request, environ: Mapping[str, str]) -> Reply:
    """Run the request in a child of the interpreter `python`, and return its reply."""
    from . import programs

    flags, seconds = ([], _SECONDS_WITH_TENSORFLOW) if request.tensorflow else (["-I", "-S"], _SECONDS)
    command = [python, *flags, __file__, json.dumps(request._asdict())]
    ending = programs.run_child(command, environ, seconds)
    fields: dict[str, Any] = {}
    for line in ending.output.splitlines():
        if line.startswith(_MARK):
            with contextlib.suppress(ValueError, TypeError):  # A library's own output may have garbled the line.
                fields |= json.loads(line.removeprefix(_MARK))
    devices, start = [CudaDevice(*one) for one in fields.pop("devices", ())], fields.pop("cuda_start", None)
    return Reply(ending, devices=devices, cuda_start=start and CudaStart(*start), **fields)


def cuda_devices() -> list[CudaDevice]:
    """Return CUDA's devices without opening a context. The list is empty unless this process has started CUDA."""
    try:
        cuda, count = ctypes.CDLL(CUDA), ctypes.c_int()
        error_code = cuda.cuDeviceGetCount(ctypes.byref(count))
        return [] if error_code else [_device(cuda, ordinal) for ordinal in range(count.value)]
    except (OSError, AttributeError):
        return []


def _device(cuda: ctypes.CDLL, ordinal: int) -> CudaDevice:
    device, total, bus = ctypes.c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(32)
    if cuda.cuDeviceGet(ctypes.byref(device), ordinal) != 0:
        return CudaDevice("")
    cuda.cuDeviceGetPCIBusId(bus, len(bus), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(total), device)
    attributes = {attribute: ctypes.c_int() for attribute in (_MULTIPROCESSORS, _MAJOR, _MINOR)}
    for attribute, answer in attributes.items():
        cuda.cuDeviceGetAttribute(ctypes.byref(answer), attribute, device)
    address = bus.value.decode(errors="replace").lower().partition(".")[0]
    return CudaDevice(address, total.value >> 20, *(answer.value for answer in attributes.values()))


# The rest runs in the child.


def _reply(**fields: object) -> None:
    os.write(1, f"\n{_MARK}{json.dumps(fields)}\n".encode())


def _give_up(error: str) -> None:
    _reply(error=error)
    os._exit(1)


def _load(path: str, is_global: bool, answers_to: str | None) -> None:
    """Load a library, and check that a later search for the name `answers_to` would find it."""
    _reply(trying=path)
    try:
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL if is_global else ctypes.RTLD_LOCAL)
    except OSError as error:
        _give_up(str(error))
    try:
        if answers_to and hasattr(os, "RTLD_NOLOAD"):
            ctypes.CDLL(answers_to, os.RTLD_NOLOAD)
    except OSError:
        _give_up(f"it does not answer to the name {answers_to}, so only LD_LIBRARY_PATH can lead TensorFlow to it")


def _start_cuda() -> CudaStart:
    """Call `cuInit`. If TensorFlow has loaded the driver's library already, this gets that same copy."""
    try:
        initialize = ctypes.CDLL(CUDA).cuInit
    except (OSError, AttributeError) as error:
        return CudaStart(None, load_error=str(error))
    if sys.platform != "linux":
        return CudaStart(CUDA, initialize(0))
    about_symbol = (ctypes.c_char_p * 4)()  # This is C's Dl_info, whose first field is the path of the symbol's file.
    ctypes.CDLL(None).dladdr(initialize, about_symbol)
    return CudaStart(os.path.abspath(os.fsdecode(about_symbol[0] or CUDA)), initialize(0))


def _use_tensorflow(request: Request) -> None:
    _reply(trying=None)
    tf: Any = __import__("tensorflow")
    for path in request.ops:
        _reply(trying=path)
        try:
            tf.load_op_library(path)
        except tf.errors.OpError as error:
            _give_up(" ".join(error.message.split()))
    if request.compile:
        tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(1))
    if request.plug_in_memory:
        _reply(plug_in_mib=_plug_in_mib(tf))
    if request.survey:
        _reply(version=tf.__version__, gpus=len(tf.config.list_physical_devices("GPU")))
        _reply(uncompiled=_uncompiled_packages(), cuda_start=_start_cuda())
    if request.survey and sys.platform == "linux":
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            _reply(mapped=sorted({line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}))


def _plug_in_mib(tf: Any) -> dict[str, int]:
    """Ask for all of each device's memory, and see what limit that makes. None is taken, since no op runs."""
    config = tf.compat.v1.ConfigProto()
    getattr(config, "pluggable_device_options", config.gpu_options).per_process_gpu_memory_fraction = 1
    devices = tf.compat.v1.Session(config=config).list_devices()
    return {device.name.rpartition("device:")[2]: device.memory_limit_bytes >> 20 for device in devices}


def _uncompiled_packages() -> list[str]:
    """Return the folders of the large packages that each import compiles anew, going by their `__init__.py`."""
    packages: list[Any] = [sys.modules[name] for name in ("tensorflow", "keras", "numpy") if name in sys.modules]
    return [os.path.dirname(package.__file__) for package in packages if _lacks_bytecode(package)]


def _lacks_bytecode(module: Any) -> bool:
    """Return whether the module's bytecode is missing, or was made for a source file with another time."""
    if not str(module.__file__).endswith(".py"):
        return False
    try:
        with open(module.__spec__.cached, "rb") as file:
            _, is_by_hash, source_time = struct.unpack("<3I", file.read(12))
    except (OSError, struct.error):
        return True
    return not is_by_hash and source_time != int(os.stat(module.__file__).st_mtime) & 0xFFFFFFFF


def _main(request: Request) -> None:
    # Python put this file's folder on the path, where tfconf's modules could shadow others.
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
    for library in request.libraries:
        _load(*library)
    if request.cuda:
        ctypes.CDLL(CUDA).cuInit(0)
        _reply(devices=cuda_devices())
    if request.tensorflow:
        _use_tensorflow(request)
    _reply(finished=True)
    os._exit(0)  # A normal exit would wait a second for TensorFlow to shut down.


if __name__ == "__main__":
    _main(Request(**json.loads(sys.argv[1])))
