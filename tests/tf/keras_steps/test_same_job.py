"""Under `runtime.steps_per_execution`, a job computes what it computes without, in fewer calls into TensorFlow."""

import ast
import json
import shutil
from pathlib import Path

import pytest

from support.build import since

pytestmark = [pytest.mark.tensorflow, since(2, 16, reason="has no Keras 3")]
JOBS = Path(__file__).with_name("jobs.py")
# Each job's decorator has words of the reasons for the calls that must stay at one batch.
REASONS = {
    node.name: [reason.value for reason in node.decorator_list[0].args]
    for node in ast.parse(JOBS.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.decorator_list
}
ALSO_HAS_A_LOOP = "a_callback_that_uses_the_model", "a_callback_that_fits"
SCRIPT = """
    import jobs
    tell(**jobs.run({!r}))
    tell(**report.to_dict()["settings"].get("runtime.steps_per_execution", {{}}))
    os._exit(0)  # TensorFlow's clean-up takes a second.
"""


def to_last_digits(result):
    return json.loads(json.dumps(result), parse_float=lambda text: pytest.approx(float(text), rel=1e-5, abs=1e-7))


@pytest.mark.parametrize("job", REASONS)
def test_the_job_is_the_same_job(sh, job):
    shutil.copy(JOBS, sh.folder)
    usual, ours = (
        sh.under(f"runtime: {{cpu_devices: 2, steps_per_execution: {number}}}", SCRIPT.format(job), "fork").seen
        for number in ("null", 32)
    )
    assert ours["result"] == to_last_digits(usual["result"])
    for part in "warnings", "progress", "traces":
        assert ours[part] == usual[part], part

    reasons = ours["reason"].split("; ") if ours["reason"] else []
    assert len(reasons) == len(REASONS[job]), reasons
    assert all(words in reason for words, reason in zip(REASONS[job], reasons, strict=True)), reasons
    if not reasons or job in ALSO_HAS_A_LOOP:
        assert (ours["status"], ours["calls"] < 0.75 * usual["calls"]) == ("observed", True), (ours, usual["calls"])
    else:
        assert (ours["status"], ours["calls"]) == ("set", usual["calls"])
