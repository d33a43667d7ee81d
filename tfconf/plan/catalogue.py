"""The libraries of each preset, each after those that it needs."""

from __future__ import annotations

from typing import NamedTuple

from ..host.installed import TensorFlow, dotted
from ..host.machine import Machine


class Entry(NamedTuple):
    """`package` is NVIDIA's, whose version in TensorFlow's requirements gives the library's."""

    name: str
    package: str = ""
    required: bool = False
    version: str | None = None
    on_windows: str | None = None


# cuDNN opens its parts by name when they are first used. The _infer and _train ones are version 8's.
_CUDNN_PARTS = (
    "graph ops ops_infer ops_train cnn cnn_infer cnn_train adv adv_infer adv_train "
    "engines_precompiled engines_runtime_compiled engines_tensor_ir heuristic ext"
)

# Required: what TensorFlow must open before it registers a GPU.
CUDA = [
    Entry("cudart", "cuda-runtime", required=True),
    Entry("nvJitLink", "nvjitlink"),
    Entry("nvrtc", "cuda-nvrtc"),
    Entry("cublasLt", "cublas", required=True),
    Entry("cublas", "cublas", required=True),
    Entry("cufft", "cufft", required=True),
    Entry("curand", "curand"),
    Entry("cusparse", "cusparse", required=True),
    Entry("cusolver", "cusolver", required=True),
    Entry("cudnn", "cudnn", required=True),
    *(Entry(f"cudnn_{part}", "cudnn") for part in _CUDNN_PARTS.split()),
    Entry("nccl", "nccl"),
]
TENSORRT = [Entry(name, required=True) for name in ("nvinfer", "nvinfer_plugin")]
# mkl_rt picks and opens the rest of MKL by itself.
MKL = [Entry("iomp5", required=True, on_windows="libiomp5md"), Entry("mkl_rt", required=True)]

# In the order of loading: Intel's OpenMP must come before any other.
PRESETS = {"mkl": MKL, "cuda": CUDA, "tensorrt": TENSORRT}

# No file of a build names its TensorRT. TensorFlow asks for each older version until the release given here.
_OLDER_TENSORRT = {(2, 12): "7", (2, 15): "8"}
_FIRST_WITH_CUDA_EXTRA = (2, 14)


def entries(preset: str, build: TensorFlow | None) -> list[Entry]:
    """Return a preset's libraries as this TensorFlow needs them."""
    if preset == "tensorrt":
        return [entry._replace(version=_tensorrt_version(build)) for entry in TENSORRT]
    if preset == "cuda" and build and build.needs.get("cuda-runtime", ())[:1] == (11,):
        changes = {"curand": Entry("curand", "curand", required=True), "nvrtc": Entry("nvrtc", version="11.2")}
        return [changes.get(entry.name, entry) for entry in CUDA]
    return PRESETS[preset]


def how_to_install(preset: str, build: TensorFlow | None) -> str:
    if preset == "mkl":
        return "pip install mkl"
    if preset == "tensorrt":
        return f"install TensorRT {_tensorrt_version(build)}"
    if build and build.is_before(_FIRST_WITH_CUDA_EXTRA):
        cuda = dotted(build.needs.get("cuda-runtime", (11,))[:2])
        return f"install CUDA {cuda} and cuDNN 8, as with `conda install -c conda-forge cudatoolkit={cuda} cudnn=8`"
    return "pip install 'tensorflow[and-cuda]'"


def gpu_build(machine: Machine) -> str:
    """Say what to do about a CPU-only TensorFlow. PyPI's has CUDA only for Linux on x86-64."""
    build = machine.tensorflow
    if machine.platform == "win32":
        return "on Windows, TensorFlow after 2.10 uses GPUs only inside WSL2; install it there, or tensorflow 2.10 here"
    if machine.architecture in ("aarch64", "arm64"):
        return "on Arm, use NVIDIA's own build: its TensorFlow container, or its JetPack wheel on a Jetson"
    if build and build.is_before(_FIRST_WITH_CUDA_EXTRA):
        return f"uninstall it, pip install tensorflow=={build.version}, and {how_to_install('cuda', build)}"
    return f"uninstall it, and {how_to_install('cuda', build)}"


def _tensorrt_version(build: TensorFlow | None) -> str:
    return next((version for until, version in _OLDER_TENSORRT.items() if build and build.is_before(until)), "8.6.1")
