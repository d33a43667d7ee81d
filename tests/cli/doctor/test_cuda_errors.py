"""The doctor shows which file is the driver's library, and says why CUDA does not start."""

import re
from pathlib import Path

import pytest

from tfconf.cli.doctor import cuda_errors, findings
from tfconf.cli.doctor.rehearsal import NOT_TRIED
from tfconf.host.installed import TensorFlow
from tfconf.host.trial_child import CudaStart

from support.build import BUILD, since
from support.plans import context
from support.shell import SUPPORT, compile_c

LIBRARY = "/usr/lib/libcuda.so.1"
# Each of CUDA's errors, and some words that only its own cause has.
ERRORS = {
    "OUT_OF_MEMORY": (2, "ulimit -v"),
    "NOT_INITIALIZED": (3, "failed to initialize"),
    "STUB_LIBRARY": (34, "stub"),
    "DEVICE_UNAVAILABLE": (46, "exclusive"),
    "NO_DEVICE": (100, "may open /dev/nvidia*"),
    "INVALID_DEVICE": (101, "twice"),
    "DEVICE_NOT_LICENSED": (102, "licence"),
    "OPERATING_SYSTEM": (304, "system call"),
    "SYSTEM_NOT_READY": (802, "fabricmanager"),
    "SYSTEM_DRIVER_MISMATCH": (803, "does not match"),
    "COMPAT_NOT_SUPPORTED_ON_DEVICE": (804, "forward compatibility"),
    "MPS_CONNECTION_FAILED": (805, "CUDA_MPS_PIPE_DIRECTORY"),
    "MPS_RPC_FAILURE": (806, "a call to MPS"),
    "MPS_SERVER_NOT_READY": (807, "recovers"),
    "MPS_MAX_CLIENTS_REACHED": (808, "another client"),
    "MPS_MAX_CONNECTIONS_REACHED": (809, "CUDA_DEVICE_MAX_CONNECTIONS"),
    "UNKNOWN": (999, "nvidia_uvm"),
}


def found_after(start, environ=None, profile=None, gpus=1, is_cuda_build=True):
    build = TensorFlow("", "2.22.0", [], is_cuda_build, False, {}, ())
    described = context(profile or {}, environ, gpus=gpus, tensorflow=build)
    problems = findings.of_gpus(described, [], NOT_TRIED._replace(gpus=0, cuda_start=start))
    return [(problem.severity, problem.message) for problem in problems]


def errors(report):
    return [problem["message"] for problem in report["problems"] if problem["severity"] == "error"]


@pytest.mark.parametrize("name", ERRORS)
def test_each_error_has_its_own_cause(name):
    code, _ = ERRORS[name]
    [(severity, message)] = found_after(CudaStart(LIBRARY, code))
    assert severity == "error"
    assert f"cuInit in {LIBRARY} gives error {code}" in message
    assert [other for other, (_, words) in ERRORS.items() if words in message] == [name]


@pytest.mark.gpu
@since(2, 22, reason="may come without CUDA's header")
def test_the_codes_are_those_of_cudas_own_header():
    header = Path(BUILD.folder, "include/third_party/gpus/cuda/include/cuda.h").read_text()
    codes = dict(re.findall(r"CUDA_ERROR_(\w+) *= (\d+)", header))
    assert {int(codes[name]) for name in ERRORS} == cuda_errors._CAUSES.keys()
    assert all(int(codes[name]) == code for name, (code, _) in ERRORS.items())


def test_an_error_that_is_not_listed_is_still_named():
    [(_, message)] = found_after(CudaStart(LIBRARY, 12345))
    assert "gives error 12345: look that code up" in message


def test_a_container_without_cudas_library_is_told_of_its_capabilities():
    [(_, message)] = found_after(CudaStart(None, load_error="no such file"))
    assert "cannot be loaded (no such file)" in message
    assert "`compute`" in message


def test_a_stub_is_named_where_there_is_no_nvml_or_no_card():
    [(severity, message)] = found_after(CudaStart(LIBRARY, 34), gpus=None)
    assert (severity, "stub" in message) == ("error", True)
    [(severity, message)] = found_after(CudaStart(LIBRARY, 34), gpus=0)
    assert (severity, "stub" in message) == ("warning", True)


def test_cuda_is_not_blamed_where_no_card_is_expected():
    assert found_after(CudaStart(None), gpus=0) == found_after(CudaStart(LIBRARY, 100), gpus=0) == []
    assert found_after(CudaStart(LIBRARY, 34), profile={"gpus.visible": "none"}) == []
    [(_, message)] = found_after(CudaStart(LIBRARY, 100), {"CUDA_VISIBLE_DEVICES": "-1"})
    assert "hides every GPU" in message
    [(_, message)] = found_after(CudaStart(LIBRARY, 34), is_cuda_build=False)
    assert "CPU-only build" in message


@pytest.mark.gpu
def test_the_toolkits_stub_is_named_where_it_comes_first_on_the_path(sh, simgpu):
    sh.gpus("8192")
    sh.import_quickly()
    first = sh.folder / "first"
    stub = compile_c(sh.folder / "stubs/libcuda.so", "int cuInit(void) { return 34; }", "-Wl,-soname,libcuda.so.1")
    compile_c(first / "libnvidia-ml.so.1", (SUPPORT / "simgpu/simgpu.c").read_text(), "-Wl,-Bsymbolic")
    (first / "libcuda.so.1").symlink_to(stub)
    text = " ".join(sh.tfconf("doctor", env={"LD_LIBRARY_PATH": f"{first}:{simgpu}"}, code=1).out.split())
    assert text.count(f"{first}/libcuda.so.1 -> {stub}") == 2  # It is among the facts, and in the problem.
    assert "gives error 34: that file is the toolkit's stub" in text
    assert "/dev/nvidia" not in text


@pytest.mark.gpu
def test_the_drivers_own_library_is_shown_with_its_error(sh, simgpu):
    sh.gpus("8192")
    sh.import_quickly()
    report = sh.tfconf("doctor", "--json", env={"SIMGPU_INIT_ERROR": "802"}, code=1).json
    assert report["facts"]["driver"]["library"] == f"{simgpu}/libcuda.so.1"
    [message] = errors(report)
    assert "nvidia-fabricmanager" in message
