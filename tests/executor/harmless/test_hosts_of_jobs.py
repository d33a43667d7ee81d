"""Jobs that run inside tools which rewire Python do the same with and without tfconf."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from support.toolkits import link_packages, other_python

pytestmark = [pytest.mark.tensorflow, pytest.mark.without_keras]
WAYS = ["command", "variable"]
FIRST_OP = """
def first_op():
    import tensorflow as tf
    return int(tf.add(1, 2))
"""
JOBS = {
    "eventlet": f"""
import warnings
warnings.simplefilter("ignore")  # It warns that it is deprecated.
import eventlet
eventlet.monkey_patch()
{FIRST_OP}
tell(sum=eventlet.spawn(first_op).wait())
""",
    "gevent": f"""
from gevent import monkey
monkey.patch_all()
import gevent, tensorflow
{FIRST_OP}
tell(sum=gevent.get_hub().threadpool.apply(first_op))
""",
    "pyfakefs": f"""
import tensorflow
from pyfakefs.fake_filesystem_unittest import Patcher
{FIRST_OP}
with Patcher():
    before = os.listdir("/")
    facts = dict(sum=first_op(), files=os.listdir("/") == before)
tell(**facts)
""",
    "a mock of Popen": f"""
import tensorflow
from unittest import mock
{FIRST_OP}
with mock.patch("subprocess.Popen") as popen:
    tell(sum=first_op(), calls=popen.call_count)
""",
}


@pytest.mark.parametrize("tool", JOBS)
def test_the_first_op_runs_as_it_does_without_tfconf(sh, tool):
    bare = sh.python(JOBS[tool]).seen
    assert bare["sum"] == 3
    for way in WAYS:
        result = sh.under("extends: container", JOBS[tool], way)
        assert (result.seen, result.warnings) == (bare, [])


PEX_JOB = """
import multiprocessing, random, sys
def main():
    random.seed(1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        mapped = pool.map(abs, [-1])
    sys.path.append(sys.argv[1])  # A PEX file that held TensorFlow would take a minute to build.
    import watch
    watch.tell(drawn=random.random(), mapped=mapped)
    import tensorflow as tf
    watch.tell(cpus=len(tf.config.list_logical_devices("CPU")))
"""


def python_that_is_no_venv(sh, prefix):
    """Returns a copy of the Python beneath this venv, which has the venv's packages installed."""
    standard = Path(sysconfig.get_path("stdlib"))
    own_standard = prefix / standard.parent.name / standard.name
    own_standard.mkdir(parents=True)
    for entry in standard.iterdir():
        if entry.name != "site-packages":
            (own_standard / entry.name).symlink_to(entry)
    for library in standard.parent.glob("libpython*"):
        (own_standard.parent / library.name).symlink_to(library)
    (prefix / "bin").mkdir()
    python = shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python3")
    packages = sh.run(python, "-c", "import site; print(site.getsitepackages()[0])").out.strip()
    assert packages.startswith(str(prefix))
    link_packages(Path(packages))  # A .pth file would not do, since newer releases of PEX do not hide what it adds.
    return python


def test_a_pex_file_runs_and_is_configured_or_told(sh):
    _, libraries = other_python(sh.folder / "libraries", without=("tfconf", "jsonschema"))
    sh.write("source/job.py", PEX_JOB)
    sh.write("source/watch.py", (sh.folder / "watch.py").read_text())
    sh.env["PEX_ROOT"] = str(sh.folder / "pex-root")
    sh.run("python", "-m", "pex", "--no-index", "-D", "source", "-e", "job:main", "-o", "job.pex")
    job = [python_that_is_no_venv(sh, sh.folder / "system-python"), "job.pex", libraries]
    profile = sh.write("p.yaml", "extends: container\nruntime: {cpu_devices: 2}")

    bare = sh.run(*job).seen
    by_command = sh.run("tfconf", "apply", profile, "--", *job)
    assert (by_command.seen, by_command.warnings) == (bare | {"cpus": 2}, [])
    by_variable = sh.run(*job, env={"TFCONF_PROFILE": profile})
    assert by_variable.seen == bare
    assert ["start the job with `tfconf apply" in warning for warning in by_variable.warnings] == [True]
