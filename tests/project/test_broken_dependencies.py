"""When a dependency keeps TensorFlow from being imported, tfconf names it, and its advice repairs the environment."""

import re
import sys

import pytest

from support.build import BUILD
from support.toolkits import other_python

pytestmark = [pytest.mark.tensorflow, pytest.mark.installs]


@pytest.fixture(autouse=True)
def quickly(sh):
    sh.import_quickly()
    sh.env |= {"PIP_COMPILE": "no", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def advice_in(text):
    return re.search(r"run `(.* -m pip install .*?)`", text)[1]


def test_each_fault_is_named_in_turn_and_the_advice_repairs_it(sh):
    python, site = other_python(sh.folder / "venv", without=("gast", "opt_einsum", "protobuf", "google"))
    sh.run(python, "-m", "pip", "install", "--no-deps", "protobuf==3.6.1", "opt_einsum")
    (site / "opt_einsum/__init__.py").write_text("import os\nos.stat(")

    # Under TensorFlow 2.10, that protobuf raises AttributeError.
    script = "try: import tensorflow\nexcept (ImportError, AttributeError): exit(7)"
    result = sh.run("tfconf", "apply", "--", python, "-c", script, code=7)
    [warning] = result.warnings
    assert re.match(r"TensorFlow cannot be imported: .* needs protobuf\S+, but protobuf 3.6.1 is installed", warning)
    sh.run("sh", "-c", advice_in(warning))

    causes = []
    while (result := sh.run(python, "-m", "tfconf", "apply", code=None)).code:
        causes.append(result.err)
        assert len(causes) <= 2, causes
        sh.run("sh", "-c", advice_in(result.err))
    assert sum("needs gast" in cause and "it is not installed" in cause for cause in causes) == 1
    assert sum("the error is inside opt_einsum" in cause for cause in causes) == 1


def test_doctor_names_a_numpy_of_the_wrong_age_and_its_advice_repairs_it(sh):
    # Only from Python 3.12 on is there a NumPy that is too new for every TensorFlow.
    is_too_new = sys.version_info >= (3, 12) or BUILD.is_before((2, 18))
    newest = "numpy==2.6.0" if sys.version_info >= (3, 12) else "numpy>=2"
    python, _ = other_python(sh.folder / "venv", without=("numpy",))
    sh.run(python, "-m", "pip", "install", "--no-deps", "--no-compile", newest if is_too_new else "numpy==1.23.5")
    report = sh.tfconf("doctor", "--python", python, code=1).out
    assert re.search(r"needs numpy\S+, but numpy \S+ is installed", report)
    sh.run("sh", "-c", advice_in(report))
    assert "fails to import" not in sh.tfconf("doctor", "--python", python, code=None).out
