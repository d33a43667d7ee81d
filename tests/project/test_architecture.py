import ast
import importlib.util
import sys

import tfconf
import tfconf.compat
from tfconf.executor.actions import ACTIONS
from tfconf.plan import planner
from tfconf.profile import schema

from support.shell import ROOT

# Each may import only from those before it.
LAYERS = ["profile", "host", "plan", "executor", "doctor", "tune", "cli"]


def imports(layer):
    for file in (ROOT / "tfconf" / layer).rglob("*.py"):
        package = ".".join(file.relative_to(ROOT).parts[:-1])
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from ((file.name, f"{module}.{alias.name}") for alias in node.names)


def test_imports_flow_one_way():
    for place, layer in enumerate(LAYERS):
        used = {name.split(".")[1] for _, name in imports(layer) if name.startswith("tfconf.")}
        assert used
        assert not used & set(LAYERS[place + 1 :]), layer


def test_what_runs_in_other_interpreters_needs_only_the_standard_library():
    allowed = {*sys.stdlib_module_names, "tfconf", "_tfconf_hook", "sitecustomize"}
    for layer in ("host", "plan", "executor"):
        assert [(file, name) for file, name in imports(layer) if name.split(".")[0] not in allowed] == []


def test_every_key_has_a_rule():
    assert planner.RULES.keys() == schema.by_key().keys()


def test_every_step_that_a_rule_makes_has_an_action():
    calls = [node for file in (ROOT / "tfconf/plan").rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    made = {
        node.args[0].value for node in calls if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Step"
    }
    assert made - {"variable", "add", "affinity", "lease"} == ACTIONS.keys()


def test_the_public_surface():
    assert tfconf.__all__ == ["TfconfError", "TfconfWarning", "apply", "load"]
    assert tfconf.compat.__all__ == ["initialize_tensorflow"]
    assert [name for name in dir(tfconf.load({})) if not name.startswith("_")] == ["to_dict"]
