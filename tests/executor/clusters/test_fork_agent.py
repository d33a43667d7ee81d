"""A rank that Open MPI starts through tfconf is the rank that it would start alone."""

import os
import re

import pytest

pytestmark = pytest.mark.mpi


def test_a_rank_keeps_its_exit_code_and_every_variable(sh, mpirun):
    os.chmod(sh.write("bin/job", "#!/bin/bash\n/usr/bin/tr '\\0' '\\n' </proc/$$/environ; false; true"), 0o755)
    command = [*mpirun[:-1], "1", "-x", f"PATH={sh.folder}/bin", "job"]
    env = {"SHELLOPTS": "errexit", "PS1": "$ ", "_host": "mine", "a.b": "c", "SHLVL": "7", "LANG": "C"}
    bare, ours = (sh.run(*prefix, *command, env=env, code=1).out for prefix in ([], ["tfconf", "apply", "--"]))
    changed = set(re.findall(r"^[\w.]+=.*", bare, re.M)) ^ set(re.findall(r"^[\w.]+=.*", ours, re.M))
    assert "_host=mine\n" in ours
    assert [line for line in changed if not re.match("OMPI_|PMIX_|ORTE_|TF_|PYTHONPATH|__TFCONF_", line)] == []
