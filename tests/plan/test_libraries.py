"""Finding is apart from loading, so empty files will do, and any platform can be planned."""

import os

import pytest

from tfconf.cli.doctor import findings
from tfconf.cli.doctor.rehearsal import NOT_TRIED
from tfconf.plan import presets
from tfconf.plan.decision import Status

from support.plans import context, plan, refusal, save

NEEDS = {"cuda-runtime": "12.5", "cublas": "12.5", "cufft": "11.2", "cusparse": "12.5", "cusolver": "11.6"}
FILES = ["cudart.so.12", "cublasLt.so.12", "cublas.so.12", "cufft.so.11", "cusparse.so.12", "cusolver.so.11"]
CUDA = {"preload.presets": ["cuda"]}


def install(root, cudnn="9.3", cuda=True, tensorrt=False, libraries=True):
    """The metadata of a TensorFlow, and NVIDIA's wheels."""
    needs = NEEDS | {"cudnn": cudnn}
    metadata = "".join(f'Requires-Dist: nvidia-{n}-cu12<99,>={v}; extra == "and-cuda"\n' for n, v in needs.items())
    build = f"build_info = dict([('is_cuda_build', {cuda}), ('is_tensorrt_build', {tensorrt})])"
    files = {"tensorflow/__init__.py": "", "tensorflow/python/platform/build_info.py": build}
    files["tensorflow-2.17.0.dist-info/METADATA"] = metadata
    for file in [*FILES, "cudnn.so.8", "cudnn.so.9"] if libraries else []:
        files[f"nvidia/{file.split('.')[0]}/lib/lib{file}"] = ""
    save(root / "venv/site", files)


def loaded(planned):
    return [library.path for library in planned.libraries]


def names(planned):
    return list(map(os.path.basename, loaded(planned)))


@pytest.mark.parametrize(
    ("platform", "file"), [("linux", "libcudnn.so.9"), ("darwin", "libcudnn.9.dylib"), ("win32", "cudnn64_9.dll")]
)
def test_each_platform_has_its_file_names(tmp_path, platform, file):
    save(tmp_path, dict.fromkeys(["libcudnn.so.9", "libcudnn.so.8", "libcudnn.9.dylib", "cudnn64_9.dll"], ""))
    profile = {"preload": {"libraries": [{"name": "cudnn", "version": 9}], "paths": [tmp_path]}}
    assert loaded(plan(profile, platform=platform)) == [str(tmp_path / file)]


@pytest.mark.linux  # LD_LIBRARY_PATH cannot hold a drive's colon.
def test_the_order_of_the_search(tmp_path):
    folders = ["own", "venv/site/nvidia/x/lib", "venv/lib", "conda/lib", "cuda/lib64", "ld", "usr/lib"]
    save(tmp_path, {f"{folder}/libx.so.1": "" for folder in folders})
    environ = {
        "CONDA_PREFIX": f"{tmp_path}/conda",
        "CUDA_HOME": f"{tmp_path}/cuda",
        "LD_LIBRARY_PATH": f"{tmp_path}/ld",
    }
    profile = {"preload": {"libraries": ["x"], "paths": [tmp_path / "own"]}}
    for folder in folders:
        assert loaded(plan(profile, environ, root=tmp_path)) == [f"{tmp_path}/{folder}/libx.so.1"]
        (tmp_path / folder / "libx.so.1").unlink()
    message = refusal(plan, profile, environ, root=tmp_path)
    assert f"libx.so was not found in {tmp_path}/own, {tmp_path}/venv/site/nvidia/*/lib" in message


@pytest.mark.parametrize(("processor", "folder"), [("AMD64", "x64"), ("x86", "x86")])
def test_visual_cs_newest_folders_come_first(tmp_path, processor, folder):
    redist = [f"vc/{arch}/Microsoft.VC{version}.OpenMP" for arch in ("x86", "x64") for version in (90, 143, 142)]
    save(tmp_path, {f"{place}/vcomp140.dll": "" for place in [*redist, "own"]})
    profile = {"preload": {"libraries": ["vcomp140"], "paths": [tmp_path / "own"]}}
    environ = {"VCToolsRedistDir": str(tmp_path / "vc"), "PROCESSOR_ARCHITECTURE": processor}
    assert loaded(plan(profile, environ, platform="win32")) == [
        str(tmp_path / "vc" / folder / "Microsoft.VC143.OpenMP/vcomp140.dll")
    ]


@pytest.mark.parametrize("cudnn", ["8.9", "9.3"])
def test_cudas_versions_come_from_the_installed_tensorflow(tmp_path, cudnn):
    install(tmp_path, cudnn)
    assert names(plan(CUDA, root=tmp_path, gpus=1)) == [f"lib{file}" for file in [*FILES, f"cudnn.so.{cudnn[0]}"]]


def test_cuda_on_windows(tmp_path):
    install(tmp_path, libraries=False)
    files = [file.replace(".so.", "64_") + ".dll" for file in [*FILES, "cudnn.so.9"]]
    save(tmp_path / "toolkit/bin", dict.fromkeys(files, ""))
    assert names(plan(CUDA, {"CUDA_PATH": f"{tmp_path}/toolkit"}, root=tmp_path, gpus=1, platform="win32")) == files


def test_no_preset_names_a_library_twice():
    every = [entry.name for entries in presets.PRESETS.values() for entry in entries]
    assert len(every) == len(set(every))


def test_mkl_comes_first_and_the_report_is_honest(tmp_path):
    install(tmp_path)
    save(tmp_path / "venv/lib", {"libiomp5.so": "", "libmkl_rt.so.3": ""})
    planned = plan({"preload.presets": ["cuda", "mkl", "cuda"]}, root=tmp_path, gpus=1)
    assert names(planned)[:3] == ["libiomp5.so", "libmkl_rt.so.3", "libcudart.so.12"]
    assert len(names(planned)) == 9
    assert "does not call MKL" in planned.decisions["preload.presets"].reason


def test_tensorrt_is_loaded_where_tensorflow_can_use_it(tmp_path):
    install(tmp_path, tensorrt=True)
    files = ["libnvinfer.so.8.6.1", "libnvinfer_plugin.so.8.6.1"]
    save(tmp_path / "usr/lib", dict.fromkeys(files, ""))
    assert names(plan({"preload.presets": "tensorrt"}, root=tmp_path, gpus=1)) == files


@pytest.mark.parametrize(
    ("preset", "build", "options", "reason"),
    [
        ("cuda", {}, {"gpus": 0}, "no card here"),
        ("cuda", {}, {"gpus": 0, "platform": "darwin"}, "macOS"),
        ("cuda", {"cuda": False}, {"gpus": 1}, "CPU-only"),
        ("tensorrt", {}, {"gpus": 1}, "built without TensorRT"),
    ],
)
def test_a_preset_is_skipped_with_the_reason(tmp_path, preset, build, options, reason):
    install(tmp_path, **build)
    decision = plan({"preload.presets": preset}, root=tmp_path, **options).decisions["preload.presets"]
    assert (decision.status, list(decision.steps)) == (Status.SKIPPED, [])
    assert reason in decision.reason


@pytest.mark.linux
@pytest.mark.parametrize("layout", ["venv/site/nvidia/cuda_nvcc", "conda"])
def test_libdevice_is_added_once_and_the_users_flags_stay(tmp_path, layout):
    install(tmp_path)
    save(tmp_path, {f"{layout}/nvvm/libdevice/libdevice.10.bc": ""})

    def flags(inherited):
        environ = {"XLA_FLAGS": inherited, "CONDA_PREFIX": f"{tmp_path}/conda"}
        return plan(CUDA, environ, root=tmp_path, gpus=1).variables.get("XLA_FLAGS", inherited)

    expected = f"--xla_dump_to=x --xla_gpu_cuda_data_dir={tmp_path}/{layout}"
    assert flags("--xla_dump_to=x") == flags(expected) == expected
    assert flags("--xla_gpu_cuda_data_dir=/theirs") == "--xla_gpu_cuda_data_dir=/theirs"


def test_a_missing_allocator_names_the_package():
    assert "apt install libtcmalloc-minimal4" in refusal(plan, {"preload.allocator": "tcmalloc"})


def test_ld_preload_cannot_carry_a_space(tmp_path):
    save(tmp_path, {"my libs/liba.so": ""})
    assert "LD_PRELOAD cannot carry a space" in refusal(plan, {"preload.allocator": tmp_path / "my libs/liba.so"})


def test_an_optional_library_may_be_absent():
    decision = plan({"preload.libraries": [{"name": "absent", "optional": True}]}).decisions["preload.libraries"]
    assert (decision.status, decision.reason) == (Status.SKIPPED, "optional and absent: absent")


def toolkit(folder):
    save(folder, {"nvvm/libdevice/libdevice.10.bc": "", "bin/ptxas": "", "lib/libcurand.so.10": ""})
    (folder / "bin/ptxas").chmod(0o755)


@pytest.mark.linux
@pytest.mark.parametrize(("other", "sign"), [("venv/site/nvidia/cu13", ""), ("cuda-13.0", ""), ("conda", "so.13")])
def test_only_the_builds_major_version_of_cuda_is_used(tmp_path, other, sign):
    install(tmp_path)
    toolkit(tmp_path / other)
    save(tmp_path / other, {f"lib/libcudart.{sign}": ""} if sign else {})
    environ = {"CUDA_HOME": f"{tmp_path}/{other}", "PATH": f"{tmp_path}/{other}/bin"}
    assert plan(CUDA, environ, root=tmp_path, gpus=1).variables == {}

    toolkit(own := tmp_path / "venv/site/nvidia/cuda_nvcc")
    planned = plan(CUDA, environ, root=tmp_path, gpus=1)
    assert planned.variables == {"XLA_FLAGS": f"--xla_gpu_cuda_data_dir={own}"}
    assert f"{own}/lib/libcurand.so.10" in loaded(planned)


def test_an_older_cudas_compiler_wheel_is_passed_over(tmp_path):
    install(tmp_path)
    toolkit(tmp_path / "venv/site/nvidia/cuda_nvcc")
    save(tmp_path / "venv/site", {"nvidia_cuda_nvcc_cu11-11.8.89.dist-info/METADATA": ""})
    assert plan(CUDA, root=tmp_path, gpus=1).variables == {}


@pytest.mark.parametrize(
    ("host", "advice"),
    [({}, "and-cuda"), ({"platform": "win32"}, "WSL2"), ({"architecture": "aarch64"}, "NVIDIA's own")],
)
def test_a_cpu_only_build_gets_advice_that_can_work_there(tmp_path, host, advice):
    install(tmp_path, cuda=False)
    options = {"root": tmp_path, "gpus": 1, **host}
    [finding] = findings.of_gpus(context("default", **options), [], NOT_TRIED)
    for message in (refusal(plan, {"gpus.required": True}, **options), finding.message):
        assert [word for word in ("and-cuda", "WSL2", "NVIDIA's own") if word in message] == [advice]


@pytest.mark.linux
@pytest.mark.parametrize("file", ["etc/ld.so.conf", "etc/ld.so.conf.d/x.conf"])
def test_the_folders_of_the_system_s_loader_are_searched(tmp_path, file):
    save(
        tmp_path,
        {file: "include ld.so.conf.d/*.conf\n# /old\n/opt/x # a note\n", "opt/x/libx.so": "", "old/libx.so": ""},
    )
    assert loaded(plan({"preload.libraries": ["x"]}, root=tmp_path)) == [f"{tmp_path}/opt/x/libx.so"]
