"""The doctor says when every start compiles TensorFlow anew, and its command cures that."""

import importlib.util
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tfconf.host import trial_child


@pytest.mark.tensorflow
@pytest.mark.linux
def test_missing_bytecode_is_named_with_a_command_that_makes_it(sh):
    # This TensorFlow is made of links to the real one, but for one file, which is a copy with no bytecode.
    real, ours = Path(importlib.util.find_spec("tensorflow").origin).parent, sh.folder / "my site" / "tensorflow"
    ours.mkdir(parents=True)
    shutil.copy(real / "__init__.py", ours)
    for entry in real.iterdir():
        if entry.name not in ("__init__.py", "__pycache__"):
            (ours / entry.name).symlink_to(entry)
    sh.env |= {"PYTHONPATH": str(ours.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    sh.import_quickly()

    [problem] = [one for one in sh.tfconf("doctor", "--json").json["problems"] if "bytecode" in one["message"]]
    assert problem["severity"] == "warning"
    sh.run(*shlex.split(re.search("`(.*)`", problem["message"])[1]))
    assert os.path.isfile(importlib.util.cache_from_source(ours / "__init__.py"))


def test_bytecode_counts_only_while_it_fits_the_source(sh):
    source = sh.write("module.py", "")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("module", source))
    assert trial_child._lacks_bytecode(module)
    sh.run("python", "-m", "compileall", source)
    assert not trial_child._lacks_bytecode(module)
    os.utime(source, (0, 0))
    assert trial_child._lacks_bytecode(module)
    sh.run("python", "-m", "compileall", "--invalidation-mode", "checked-hash", source)
    assert not trial_child._lacks_bytecode(module)
