import ast
import functools
import graphlib
import importlib.util
import os
import re
import sys

import pytest

from tfconf.host.machine import LiveMachine, Machine
from tfconf.plan.registry import KEYS
from tfconf.profile import schema, variables

from support.shell import ROOT

# Each may import only from those before it.
LAYERS = ["_boot", "profile", "host", "locks", "tf", "plan", "executor", "cli"]
# These lie above all packages, and nothing else imports them.
ENTRY_POINTS = {"tfconf", "tfconf.compat", "tfconf.__main__", "tfconf._start", "tfconf.on_path.sitecustomize"}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.glob("tfconf/**/*.py")
}


@functools.cache
def imports(module, *, at_once=False):
    return list(read_imports(module, at_once))


def read_imports(module, at_once):
    """With `at_once`, not those inside a function or for the type checker."""
    file = FILES[module]
    tree, package = ast.parse(file.read_text()), ".".join(file.relative_to(ROOT).parts[:-1])
    for node in tree.body if at_once else ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{base}.{alias.name}") in FILES else base for alias in node.names)


def reached_from(module, **options):
    """Directly or not, with the packages on the way."""
    found, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            if name in FILES and name != "tfconf":  # the package's two functions import their code when called
                waiting += [*imports(name, **options), name.rpartition(".")[0]]
    return found


def layer_of(module):
    name = [*module.split("."), ""][1]
    return LAYERS.index(name) if name in LAYERS else -1


def test_imports_flow_one_way():
    assert {path.parent.name for path in ROOT.glob("tfconf/*/__init__.py")} == set(LAYERS)
    for module in FILES.keys() - ENTRY_POINTS:
        assert [name for name in reached_from(module) & FILES.keys() if layer_of(name) > layer_of(module)] == [], module


def test_no_module_of_ours_is_imported_by_a_name_in_a_string():
    """Such an import would hide from the tests around this one. These calls import other libraries."""
    calls = (node for file in FILES.values() for node in ast.walk(ast.parse(file.read_text())))
    imported = {
        ast.unparse(call.args[0])
        for call in calls
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(("import_module", "__import__"))
    }
    others = {"'tensorflow'", "'mpi4py.MPI'", "'mpi4py.run'", "'scipy.sparse'", "foreign.KERAS_VERSION.modules[0]"}
    generators, stand_in = {"name", "PYTHON"}, {"self.__name__"}
    assert imported == others | generators | stand_in


def test_no_two_classes_share_a_name():
    classes = [
        name for file in FILES.values() for name in re.findall(r"^class _?(\w+)", file.read_text(), re.MULTILINE)
    ]
    assert [name for name in classes if classes.count(name) > 1] == []


def test_no_import_runs_in_a_circle():
    graph = {module: {*imports(module, at_once=module == "tfconf")} & FILES.keys() - {module} for module in FILES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == FILES.keys()


def test_what_runs_in_other_interpreters_needs_only_the_standard_library():
    # The loader is imported only for variables that came after the hand-off, and its absence is then the error.
    # `packaging` only helps to explain a failed import, and comes with TensorFlow.
    optional = {"tfconf.profile.loader", "packaging.requirements"}
    roots = [module for module in FILES if LAYERS.index("host") <= layer_of(module) < LAYERS.index("cli")]
    roots += ["tfconf.cli.capture.recorder", "tfconf.cli.capture.script_watch", "tfconf.cli.tune.step_counter"]
    direct = {name for module in roots for name in imports(module)} - optional
    reached = {name for module in [*direct, "tfconf.executor.job"] for name in reached_from(module, at_once=True)}
    outside = {name.partition(".")[0] for name in reached} - sys.stdlib_module_names
    assert outside == {"tfconf"}


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [
        (r"tensorflow\.python|keras\.src", {"_boot.foreign"}),
        # These catch the errors of other libraries, to explain them. Our own are left to the barrier.
        (r"except Exception|suppress\(Exception", {"executor.api", "executor.job", "cli.apply_command", "host.nvml"}),
        (r"os\.environ(\[[^]]*\] =|\.(pop|update|setdefault|clear))|del os\.environ|putenv\(", {"tf.environment"}),
    ],
)
def test_private_names_and_writes_stay_in_their_modules(pattern, homes):
    found = {module.removeprefix("tfconf.") for module, file in FILES.items() if re.search(pattern, file.read_text())}
    assert found == homes


def test_no_other_module_reads_a_private_attribute():
    def private(file):
        attributes = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Attribute))
        foreign = (node.attr for node in attributes if getattr(node.value, "id", "") != "self")
        return {
            name for name in foreign if re.match(r"_(?!_|(replace|asdict|fields|exit|getframe|current_frames)$)", name)
        }

    found = {module.removeprefix("tfconf.") for module, file in FILES.items() if private(file)}
    assert found <= {"profile.loader"}  # It reads that of our own class Profile.


def test_the_live_machine_reads_every_fact():
    assert Machine.__annotations__.keys() - vars(LiveMachine).keys() == set()


def callers_of(name):
    """Each function or method that calls this name, or passes it on."""
    for module, file in FILES.items():
        source = file.read_text()
        for top in ast.parse(source).body if name.rpartition(".")[2] in source else []:
            for unit in top.body if isinstance(top, ast.ClassDef) else [top]:
                used = [ast.unparse(node) for node in ast.walk(unit) if isinstance(node, ast.Name | ast.Attribute)]
                if any(f".{text}".endswith(f".{name}") for text in used):
                    yield f"{module.rpartition('.')[2]}.{getattr(unit, 'name', '')}"


@pytest.mark.parametrize(
    ("name", "callers"),
    [
        ("loader.load", {"resolve.resolve"}),
        ("action.function", {"steps._call_setter"}),
        ("environment.write", {"steps.switch_to"}),
        ("make_plan", {"settle.settle"}),
        ("run_import", {"hook._import_framework"}),
        ("around_first", {"watcher.watch_devices"}),
        ("before_first_op", {"watcher._after_fork"}),
        ("around_other_starts", {"watcher.watch_devices"}),
    ],
)
def test_there_is_one_resolve_one_settle_and_one_watcher(name, callers):
    assert set(callers_of(name)) == callers


def test_the_two_paths_in_the_guide_name_real_functions():
    paths = (ROOT / "docs/contributing.md").read_text().split("## The two paths")[1].split("\n## ")[0]
    named = re.findall(r"`([\w.]+)` in `([\w/]+\.py)`", paths)
    assert len(named) >= 10
    for name, file in named:
        source = (ROOT / "tfconf" / file).read_text()
        assert re.search(rf"(def|class) {name.rpartition('.')[2]}\b", source), (name, file)


def test_every_key_has_a_rule():
    assert KEYS.keys() == schema.by_key().keys()


def test_the_session_names_no_key_and_no_section():
    for module in ("session", "steps", "read_back", "lateness"):
        source = FILES[f"tfconf.executor.{module}"].read_text()
        assert [key for key in schema.by_key() if "." in key and key in source] == []
        sections = {f"tfconf.plan.keys.{key.partition('.')[0]}" for key in KEYS}
        assert sections.isdisjoint(imports(f"tfconf.executor.{module}"))


def test_planning_imports_no_tensorflow_and_changes_nothing(sh):
    sh.gpus("12288,12288")
    profiles = [str(path) for path in [*ROOT.glob("examples/*.yaml"), *ROOT.glob("tfconf/profile/builtin/*.yaml")]]
    seen = sh.python(
        f"""
        import contextlib, signal, sys, tfconf
        from tfconf.executor.command import inheritance
        from tfconf.profile import loader
        from tfconf.plan.planner import make_plan

        def state():
            files = [os.path.join(folder, name) for folder, _, names in os.walk(".") for name in names]
            return [dict(os.environ), affinities(), str(signal.getsignal(signal.SIGINT)), sys.path, sorted(files)]

        before, plans = repr(state()), 0
        for profile in {profiles!r}:
            with contextlib.suppress(tfconf.TfconfError):
                plans += bool(make_plan(inheritance().context(loader.load(profile, None, os.environ)[0])))
        tell(plans=plans, is_unchanged=repr(state()) == before, modules=list(sys.modules))
    """,
        env={"SIMGPU_LOG": os.devnull, "PYTHONDONTWRITEBYTECODE": "1"},
    ).seen
    assert seen["plans"] >= 12
    assert seen["is_unchanged"]
    assert {"tensorflow", "keras", "numpy"}.isdisjoint(seen["modules"])


def test_the_schema_names_the_variables_that_each_key_governs():
    named = {name: key for key, body in schema.by_key().items() for name in body.get("x-variables", [])}
    assert named == {name: one.key for name, one in variables.TABLE.items() if one.key and name != variables.MASK}
