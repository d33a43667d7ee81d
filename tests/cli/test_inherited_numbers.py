import pytest


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TF_CPP_MAX_VLOG_LEVEL", "10"),
        ("TF_CPP_VMODULE", "executor=11"),
        ("TF_NUM_INTRAOP_THREADS", "10001"),
        ("TF_NUM_INTEROP_THREADS", "10001"),
    ],
)
def test_an_inherited_number_above_a_profiles_range_reaches_the_job(sh, name, value):
    result = sh.tfconf("apply", "--", "printenv", name, env={name: value})
    assert result.out == f"{value}\n"
    assert result.err == ""


def test_a_profiles_verbosity_keeps_its_range(sh):
    assert "from 0 to 4" in sh.tfconf("show", "--set", "logging.verbosity=10", code=1).err
