import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.shell import worker

TEXT = st.text(st.sampled_from("a '\"\\$`;#\n\t!*~é\x1b") | st.characters(exclude_categories=["Cs"], min_codepoint=1))
COMMANDS = ["$(touch ran)", "`touch ran`", "';touch ran;'", "=(touch ran)"]
EXPANSIONS = ["=ls", "a:=ls", "=absent", "a==ls", "~", "a:~", "~root", "{a,b}", "*", "!!", "''", ""]


@pytest.mark.parametrize("shell", ["sh", "bash", pytest.param("zsh", marks=pytest.mark.zsh)])
@settings(max_examples=3)
@given(values=st.lists(TEXT, min_size=50, max_size=50))
def test_any_value_comes_back_through_a_real_shell_and_none_is_run(sh, shell, values):
    wanted = {f"V{n}": text for n, text in enumerate([*values, *COMMANDS, *EXPANSIONS])}
    sh.write("p.json", json.dumps({"env": wanted}))
    script = sh.script("tell(**os.environ)")
    seen = sh.run(shell, "-c", f'eval "$(tfconf env p.json)" && python {script}').seen
    assert {name: seen[name] for name in wanted} == wanted
    assert not {"__TFCONF_HANDOFF", "__TFCONF_QUOTED", "PYTHONPATH"} & seen.keys()
    assert "ran" not in os.listdir(sh.folder)


@pytest.mark.parametrize("shell", ["sh", "bash", pytest.param("zsh", marks=pytest.mark.zsh)])
def test_an_unquoted_eval_works_or_fails_and_names_the_fix(sh, shell):
    assert sh.run(shell, "-c", "eval $(tfconf env --set threads.blas=3) && printenv OMP_NUM_THREADS").out == "3\n"
    for setting in ("threads.inter_op=0", "'env.TEXT=a  b'"):
        result = sh.run(shell, "-c", f"(eval $(tfconf env --set {setting})) || echo failed")
        assert result.out == "failed\n"
        assert "put double quotes around" in result.err


def test_a_worker_gets_its_values_and_what_is_lost_is_named(sh):
    sh.gpus("8192,8192")
    profile = """
        threads: {intra_op: auto, inter_op: 0, affinity: auto}
        gpus: {visible: rank}
        memory: {limit: 1GiB, growth: true}
        runtime: {seed: 1}
    """
    result = sh.tfconf("env", sh.write("p.yaml", profile), env=worker(1, 2))
    lines = result.out.splitlines()
    assert {"unset TF_NUM_INTEROP_THREADS", "export TF_FORCE_GPU_ALLOW_GROWTH=true"} < set(lines)
    assert [warning.split(": ")[1] for warning in result.warnings] == [
        "memory.limit",
        "runtime.seed",
        "threads.affinity",
    ]

    data = sh.tfconf("env", "p.yaml", "--json", env=worker(1, 2)).json
    assert data["variables"]["CUDA_VISIBLE_DEVICES"] == "1"
    assert data["variables"]["TF_NUM_INTEROP_THREADS"] is None
    assert len(data["problems"]) == 3


def test_a_lease_is_refused(sh):
    result = sh.tfconf("env", "--set", "gpus.visible=free", code=1)
    assert "export" not in result.out
    assert "variables cannot carry" in result.err
