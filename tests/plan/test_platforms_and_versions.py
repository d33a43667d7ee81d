"""Plans and advice for Windows, and for releases of TensorFlow that need CUDA 11."""

import os

import pytest

from tfconf.cli.doctor import findings
from tfconf.cli.doctor.rehearsal import NOT_TRIED
from tfconf.host import installed
from tfconf.host.programs import Interpreter
from tfconf.plan import planner
from tfconf.plan.planner import make_plan

from support.plans import context, plan, refusal, save

CUDA = {"preload.presets": "cuda"}
VERSIONS = {
    "cudart": "11.0",
    "cublas": "11",
    "cufft": "10",
    "curand": "10",
    "cusparse": "11",
    "cusolver": "11",
    "cudnn": "8",
}


def install(root, version="2.10.1", package="tensorflow", cuda=True, windows=False):
    """The files in which a build for CUDA 11.2 describes itself."""

    def spelled(number):
        return "64_" + number.replace(".", "") if windows else number

    facts = {
        "cuda_version": spelled("11.2"),
        "cudnn_version": spelled("8"),
        "is_cuda_build": cuda,
        "is_tensorrt_build": True,
    }
    header = "".join(f'#define TF_{name.upper()}_VERSION "{spelled(number)}"\n' for name, number in VERSIONS.items())
    files = {
        "tensorflow/__init__.py": "",
        "tensorflow/python/platform/build_info.py": f"build_info = {facts}",
        "tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h": header,
        f"{package}-{version}.dist-info/METADATA": "",
        "tfconf.pth": "",
    }
    save(root / "venv/site", files)


def loaded(planned):
    return {os.path.basename(library.path) for library in planned.libraries}


def test_cuda_11_on_linux(tmp_path):
    install(tmp_path)
    files = {f"lib{name}.so.{number}" for name, number in (VERSIONS | {"cublasLt": "11", "nvrtc": "11.2"}).items()}
    save(tmp_path / "venv/lib", dict.fromkeys([*files, "libcudart.so.12", "libcufft.so.11"], ""))
    planned = plan(CUDA, root=tmp_path, gpus=1)
    assert loaded(planned) == {library.answers_to for library in planned.libraries} == files

    (tmp_path / "venv/lib/libcurand.so.10").unlink()
    message = refusal(plan, CUDA, root=tmp_path, gpus=1)
    assert "cuda needs libcurand.so.10" in message
    assert "install CUDA 11.2 and cuDNN 8" in message


def test_cuda_11_on_windows(tmp_path):
    install(tmp_path, windows=True)
    files = {f"{name}64_{number.replace('.', '')}.dll" for name, number in (VERSIONS | {"cublasLt": "11"}).items()}
    save(tmp_path / "toolkit/bin", dict.fromkeys([*files, "cudart64_12.dll"], ""))
    assert (
        loaded(plan(CUDA, {"CUDA_PATH": str(tmp_path / "toolkit")}, root=tmp_path, gpus=1, platform="win32")) == files
    )
    assert installed.tensorflow([str(tmp_path / "venv/site")]).needs == {"cuda-runtime": (11, 2), "cudnn": (8,)}


@pytest.mark.parametrize(("version", "has_extra"), [("2.10.1", False), ("2.13.1", False), ("2.14.0", True)])
@pytest.mark.parametrize("cuda", [True, False])
def test_and_cuda_is_advised_only_where_it_exists(tmp_path, version, has_extra, cuda):
    install(tmp_path, version, cuda=cuda)
    message = refusal(plan, CUDA | {"gpus.required": True}, root=tmp_path, gpus=1)
    assert ("and-cuda" in message) is has_extra
    assert ("cudatoolkit=11.2" in message) is not has_extra


@pytest.mark.parametrize(
    ("version", "tensorrt"), [("2.11.1", "7"), ("2.12.0", "8"), ("2.14.1", "8"), ("2.15.0", "8.6.1")]
)
def test_each_release_has_its_tensorrt(tmp_path, version, tensorrt):
    install(tmp_path, version)
    message = refusal(plan, {"preload.presets": "tensorrt"}, root=tmp_path, gpus=1)
    assert f"needs libnvinfer.so.{tensorrt}, " in message
    assert f"install TensorRT {tensorrt}, " in message


def problems_of_installation(root, python="3.12.1"):
    interpreter = Interpreter("python", "", [str(root / "venv/site")], version=python)
    return list(findings.of_installation(context("default", root=root, python=interpreter), NOT_TRIED))


@pytest.mark.parametrize(
    ("version", "fixes"),
    [("2.9.3", ["upgrade TensorFlow"]), ("2.10.0", []), ("2.22.1", []), ("2.23.0.dev20261201", ["upgrade tfconf"])],
)
def test_doctor_names_a_tensorflow_outside_the_tested_range(tmp_path, version, fixes):
    install(tmp_path, version)
    for problem, fix in zip(problems_of_installation(tmp_path), fixes, strict=True):
        assert problem.severity == "warning"
        assert f"tested with TensorFlow 2.10 to 2.22, and this is {version}; {fix}" in problem.message


def test_doctor_names_the_age_of_a_python_and_does_not_advise_installing_there(tmp_path):
    install(tmp_path)
    (tmp_path / "venv/site/tfconf.pth").unlink()
    [problem] = problems_of_installation(tmp_path, "3.9.18")
    assert problem.severity == "error"
    assert problem.message.startswith("Python 3.9.18 is too old for tfconf")


def test_the_build_for_arm_is_found_and_is_no_rival_of_its_empty_package(tmp_path):
    install(tmp_path, "2.15.1", "tensorflow_aarch64")
    assert installed.tensorflow([str(tmp_path / "venv/site")]).version == "2.15.1"
    install(tmp_path, "2.15.1")
    assert problems_of_installation(tmp_path) == []


def test_a_pool_on_windows_divides_threads_and_memory_and_says_what_is_missing():
    windows = context({"extends": "pool", "workers.count": 2}, platform="win32", gpus=2)
    planned = make_plan(windows)
    assert "on Windows no cores or cards of its own" in planned.decisions["workers.count"].reason
    assert "seat" not in planned.seat.text
    assert [warning.key for warning in planned.warnings] == ["threads.affinity", "workers.count"]
    shares = [planner.share_of(rank, one, planner.make_plan(one)) for rank, one in enumerate(windows.seated())]
    assert [(share.threads, len(share.cpus), share.gpus) for share in shares] == [(4, 8, [0, 1])] * 2
    assert all(mib < 12288 / 2 for share in shares for mib in share.memory)


def test_a_lease_on_windows_is_refused_by_the_plan():
    assert "which Windows lacks; name the GPUs" in refusal(plan, {"gpus.visible": "free"}, platform="win32", gpus=1)


def test_a_variables_name_has_no_case_on_windows():
    planned = plan(
        {"env": {"PythonPath": "extra", "myFlag": "1"}}, {"PYTHONPATH": "old", "MYFLAG": "0"}, platform="win32"
    )
    assert planned.variables == {"PYTHONPATH": f"old{os.pathsep}extra"}
    assert 'the inherited "0" wins' in planned.warnings[0].message
