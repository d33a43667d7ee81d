import shutil
import sys

import pytest

from tfconf.host import installed

from support.build import CUDART, CUFFT, since
from support.shell import worker
from support.toolkits import cudnn, driver_and_wheels, other_python


def messages(report, severity="error"):
    return [problem["message"] for problem in report["problems"] if problem["severity"] == severity]


@pytest.mark.tensorflow
def test_a_host_with_no_gpu_is_healthy_and_no_other_variable_shows(sh):
    sh.import_quickly()
    text = sh.tfconf(
        "doctor", "gpu-dev", env={"API_TOKEN": "hunter2", "CUDA_VISIBLE_DEVICES": "-1", **worker(1, 2)}
    ).out
    topics = ["TensorFlow", "Keras", "CPU budget", "Instructions", "Driver", "torchrun worker 1 of 2", '="-1"']
    assert all(topic in text for topic in [*topics, "Hook          installed", "No problem found."])
    assert "hunter2" not in text
    assert len(text.splitlines()) < 40


def test_a_tensorflow_that_crashes_conflicting_packages_and_a_bad_profile(sh):
    sh.write("site/tensorflow/__init__.py", "import os; os.write(2, b'its last words'); os.abort()")
    for package in ("tensorflow-2.19.0", "tensorflow_cpu-2.16.2"):
        sh.write(f"site/{package}.dist-info/METADATA", "")
    report = sh.tfconf("doctor", "absent", "--json", env={"PYTHONPATH": "site"}, code=1).json
    profile, crash = messages(report)
    assert 'no profile named "absent"' in profile
    assert "killed by SIGABRT: its last words" in crash
    assert "pip uninstall tensorflow tensorflow-cpu" in messages(report, "warning")[0]
    assert report["facts"]["tensorflow"]["imports"] is False


@pytest.mark.gpu
def test_libraries_out_of_reach_or_missing_are_named(sh, simgpu):
    wheels = driver_and_wheels(sh, simgpu)
    sh.import_quickly()
    [unreached] = messages(sh.tfconf("doctor", "--json", code=1).json)
    assert f"TensorFlow does not look where {CUDART}" in unreached
    assert "preload: {presets: [cuda]}" in unreached

    healthy = sh.tfconf("doctor", "gpu-prod").out
    assert "registers 2 GPUs" in healthy
    assert f"{wheels}/cufft/lib/{CUFFT} (pip wheel)" in healthy

    shutil.rmtree(wheels / "cufft")
    assert f"{CUFFT}, not found in {wheels}/*/lib" in sh.tfconf("doctor", "gpu-prod", code=1).out
    sh.tfconf("doctor", "cpu")


@pytest.mark.gpu
@since(2, 14, reason="does not say which minor version of cuDNN it needs")
def test_an_old_cudnn_first_on_the_path_is_named(sh):
    sh.import_quickly()
    sh.gpus("12288")
    major = installed.tensorflow(sys.path).needs["cudnn"][0]
    old, new = cudnn(sh.folder / "old", major, 0), cudnn(sh.folder / "new", major, 99)
    sh.env["LD_LIBRARY_PATH"] = f"{old.parent}:{new.parent}:{sh.env['LD_LIBRARY_PATH']}"

    def copies(report):
        [library] = [one for one in report["facts"]["libraries"] if one["file"] == old.name]
        return [(copy["path"], copy["version"], copy["wins"]) for copy in library["copies"]][:2]

    report = sh.tfconf("doctor", "--json", code=1).json
    assert copies(report) == [(str(old), f"{major}.0.0", True), (str(new), f"{major}.99.0", False)]
    [problem] = messages(report)
    assert f"{old} ({major}.0.0) wins, but it is too old" in problem
    assert f"to get {new}, take {old.parent} out of LD_LIBRARY_PATH, or add" in problem
    assert copies(sh.tfconf("doctor", "gpu-dev", "--json").json)[0] == (str(new), f"{major}.99.0", True)


@pytest.mark.gpu
def test_each_cards_abilities_and_faults_are_shown(sh):
    sh.import_quickly()
    sh.gpus("46068/reserved=602/cc=89/mode=3,8192/cc=130,8192/lost,8192/no_memory/no_pci,2048/sms=6,8192/mode=2")
    report = sh.tfconf("doctor", "--json").json
    fields = ("capability", "mode", "usable", "has_kernels", "display_only")
    assert [tuple(map(card.get, fields)) for card in report["facts"]["cards"]] == [
        ("8.9", "exclusive", 45466, True, False),
        ("13.0", "default", 8192, False, False),
        ("8.0", "default", 8192, True, False),
        ("8.0", "default", 8192, True, False),
        ("8.0", "default", 2048, True, True),
        ("8.0", "prohibited", 8192, True, False),
    ]
    causes = ["card 2 cannot be read", "card 5 is in the prohibited", "no kernels for compute capability 13.0"]
    assert [sum(cause in text for text in messages(report, "warning")) for cause in causes] == [1, 1, 1]
    text = sh.tfconf("doctor").out
    assert "compute capability 8.9, exclusive mode, 45466 MiB usable, this build has kernels for it" in text


@pytest.mark.parametrize(("on_disk", "overwritten"), [(12, False), (13, True)])
def test_a_cudnn_that_another_wheel_overwrote_is_named(sh, on_disk, overwritten):
    library = "nvidia/cudnn/lib/libcudnn.so.9"
    sh.write("site/tensorflow/__init__.py", "")
    sh.write("site/tensorflow/python/platform/build_info.py", "[('cuda_version', '12.5')]")
    sh.write(f"site/{library}", "x" * on_disk)
    for major in (12, 13):
        sh.write(f"site/nvidia_cudnn_cu{major}-9.{major}.dist-info/RECORD", f"{library},sha256=unread,{major}\n")
    found = messages(sh.tfconf("doctor", "--json", env={"PYTHONPATH": "site"}, code=None).json, "warning")
    fix = "pip install --force-reinstall --no-deps nvidia-cudnn-cu12==9.12"
    assert any("nvidia-cudnn-cu13 has overwritten the cuDNN" in text and fix in text for text in found) is overwritten


@pytest.mark.tensorflow
def test_another_interpreter_is_examined_and_suggested(sh):
    sh.import_quickly()
    bare, site = other_python(sh.folder / "pipx", without=("tensorflow", "keras"))
    advice = sh.run(bare, "-m", "tfconf", "doctor", env={"VIRTUAL_ENV": sys.prefix}, code=1).out
    assert f"run `tfconf doctor --python {sys.prefix}/bin/python`" in advice

    facts = sh.run(bare, "-m", "tfconf", "doctor", "--json", "--python", sys.executable).json["facts"]
    assert facts["python"]["executable"] == sys.executable
    assert facts["tensorflow"]["imports"] is True
    (site / "tfconf.pth").unlink()
    facts = sh.tfconf("doctor", "--json", "--python", "pipx", code=1).json["facts"]
    assert facts["tensorflow"] is None
    assert facts["hook_installed"] is False
    assert "is not a Python that runs" in sh.tfconf("doctor", "--python", "true", code=1).err
