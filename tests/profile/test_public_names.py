"""The package's public names, as a program and a type checker outside it see them."""

import pickle
import re

import pytest

import tfconf
import tfconf.compat

from support.shell import ROOT

CALLER = """
    import tfconf
    from tfconf import Problem, Profile, Report, TfconfError


    def configure(name: str) -> Report | list[Problem]:
        try:
            profile: Profile = tfconf.load(name, {"threads.intra_op": 2})
            report: tfconf.Report = tfconf.apply(profile, on_late="warn")
        except TfconfError as error:
            return error.problems
        print(profile.to_dict()["settings"], report.to_dict()["devices"])
        return report


    def place(problem: tfconf.Problem) -> tuple[str | None, int | None, int | None, str | None, str, str]:
        return problem.file, problem.line, problem.column, problem.key, problem.severity, problem.message


    wrong_profile: Report = tfconf.load()  # assignment
    wrong_report: Profile = tfconf.apply()  # assignment
    wrong_problems: list[str] = TfconfError().problems  # assignment
    maybe_none: Report = tfconf.report()  # assignment
    tfconf.Absent  # attr-defined
"""


def test_the_public_surface():
    assert tfconf.__all__ == ["Problem", "Profile", "Report", "TfconfError", "TfconfWarning", "apply", "load", "report"]
    assert set(tfconf.__all__) <= set(dir(tfconf))
    assert not hasattr(tfconf, "Absent")
    assert tfconf.compat.__all__ == ["initialize_tensorflow"]
    for public_type in tfconf.Profile, tfconf.Report:
        assert [name for name in dir(public_type) if not name.startswith("_")] == ["to_dict"]
    assert isinstance(tfconf.load({}), tfconf.Profile)


def test_an_error_has_each_problem_with_its_place(here):
    (here / "p.yaml").write_text("threads:\n  intra: 2\nmemory:\n  growth: perhaps\n")
    with pytest.raises(tfconf.TfconfError) as raised:
        tfconf.load("p.yaml")
    first, second = raised.value.problems
    assert first == tfconf.Problem('unknown key; did you mean "intra_op"?', "threads.intra", "p.yaml", 2, 3, "error")
    assert second.key == "memory.growth"
    assert pickle.loads(pickle.dumps(raised.value)).problems == [first, second]


def test_importing_tfconf_loads_none_of_its_packages_and_no_dependency(sh):
    modules = sh.run("python", "-c", "import sys, tfconf; print(*sys.modules)").out.split()
    assert [name for name in modules if re.match(r"tfconf\.[a-z]|yaml|rich|jsonschema", name)] == []


def test_strict_mypy_accepts_a_caller_and_finds_its_mistakes(sh):
    pytest.importorskip("mypy")
    sh.write("caller.py", CALLER)
    (sh.folder / "site").mkdir()
    (sh.folder / "site/tfconf").symlink_to(ROOT / "tfconf")  # On this path, mypy takes it for an installed package.
    output = sh.run("python", "-m", "mypy", "--strict", "caller.py", env={"PYTHONPATH": "site"}, code=1).out
    found = [(int(line), code) for line, code in re.findall(r"^caller.py:(\d+): error: .*\[(.*)\]$", output, re.M)]
    lines = enumerate(CALLER.strip().splitlines(), 1)
    assert found == [(number, line.partition("  # ")[2]) for number, line in lines if "  # " in line]
