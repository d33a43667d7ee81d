"""`runtime.keras` chooses which Keras `tf.keras` is, and names the package that is missing."""

import pytest

from support import plans
from support.build import since

VARIABLE = "TF_USE_LEGACY_KERAS"
HAS_BOTH = since(2, 16, reason="has only one Keras")
WHICH = """
import tensorflow as tf, tfconf
by_attribute = tf.keras.Model
from tensorflow.keras.models import Model
tf.constant(1)
tell(packages=[one.__module__.partition(".")[0] for one in (by_attribute, Model)])
"""


def installed(folder, *packages):
    """Makes a site-packages that has these packages, each written as name-version, and returns its root."""
    files = {f"venv/site/{package}.dist-info/METADATA": "" for package in packages}
    plans.save(folder, files | {"venv/site/tensorflow/__init__.py": ""})
    return folder


@pytest.mark.parametrize(
    ("packages", "version", "variables"),
    [
        (["tensorflow-2.10.1", "keras-2.10.0"], 2, {}),
        (["tensorflow-2.15.1", "keras-3.0.5"], 3, {VARIABLE: "0"}),
        (["tensorflow-2.16.2", "keras-3.3.0"], 3, {VARIABLE: "0"}),
        (["tensorflow_cpu-2.22.1", "keras-3.16.0", "tf_keras-2.22.0"], 2, {VARIABLE: "1"}),
        (["tf_nightly-2.23.0.dev1", "keras_nightly-3.17.0.dev1", "tf_keras_nightly-2.23.0.dev2"], 2, {VARIABLE: "1"}),
    ],
)
def test_an_installation_that_has_the_keras_gets_only_the_variable_that_it_needs(here, packages, version, variables):
    assert plans.plan({"runtime.keras": version}, root=installed(here, *packages)).variables == variables


@pytest.mark.parametrize(
    ("packages", "version", "fault", "fix"),
    [
        (["tensorflow-2.19.1", "keras-3.9.0"], 2, "which is not installed", "--no-deps 'tf-keras==2.19.*'"),
        (["tensorflow-2.19.1", "tf_keras-2.22.0"], 2, "but 2.22 is installed", "--no-deps 'tf-keras==2.19.*'"),
        (["tf_nightly-2.23.0.dev1"], 2, "which is not installed", "--no-deps 'tf-keras-nightly==2.23.*'"),
        (["tensorflow-2.15.1", "keras-2.15.0"], 3, "has Keras 2", "'tensorflow>=2.16'"),
        (["tensorflow-2.19.1", "keras-2.15.0"], 3, "has Keras 2", "'keras>=3'"),
    ],
)
@pytest.mark.linux
def test_a_keras_that_is_missing_is_an_error_with_the_command_that_mends_it(here, packages, version, fault, fix):
    error = plans.refusal(plans.plan, {"runtime.keras": version}, root=installed(here, *packages))
    assert f"{fault}; run `python -m pip install {fix}`" in error


def test_a_host_file_is_checked_as_far_as_it_goes(sh):
    def check(release, version):
        host = sh.write("host.yaml", f"cpus: 4\ntensorflow: {{version: '{release}'}}")
        return sh.tfconf("apply", "--dry-run", "--host", host, "--set", f"runtime.keras={version}", code=None)

    assert "has Keras 2" in check("2.15.1", 3).err
    assert check("2.15.1", 2).warnings == []
    assert "does not say whether tf-keras is installed" in check("2.19.1", 2).err


@HAS_BOTH
@pytest.mark.tf_keras
def test_env_prints_the_variable(sh):
    assert f"{VARIABLE}=1" in sh.tfconf("env", "--set", "runtime.keras=2").out.replace("'", "")


@HAS_BOTH
@pytest.mark.tf_keras
@pytest.mark.parametrize(
    ("version", "inherited", "way", "package"), [(2, "0", "command", "tf_keras"), (3, "1", "variable", "keras")]
)
def test_both_ways_to_tf_keras_give_the_chosen_one_whatever_is_inherited(sh, version, inherited, way, package):
    script = WHICH + "tell(**tfconf.report().to_dict()['settings']['runtime.keras'])"
    result = sh.under(f"runtime: {{keras: {version}}}", script, way, env={VARIABLE: inherited})
    assert (result.seen["packages"], result.seen["status"], result.warnings) == ([package] * 2, "observed", [])
    assert f"replaces the inherited {VARIABLE}" in result.seen["reason"]


@HAS_BOTH
@pytest.mark.tf_keras
def test_the_scripts_variable_wins_with_a_warning(sh):
    result = sh.under("runtime: {keras: 3}", f"os.environ['{VARIABLE}'] = '1'" + WHICH)
    assert result.seen["packages"] == ["tf_keras"] * 2
    assert [f"set {VARIABLE}=" in warning for warning in result.warnings] == [True]


@HAS_BOTH
@pytest.mark.tf_keras
def test_a_variable_that_is_set_after_the_import_is_noticed(sh):
    script = f"import tensorflow as tf; os.environ['{VARIABLE}'] = '1'; tell(of=tf.keras.Model.__module__); tf.ones(1)"
    result = sh.under("runtime: {keras: 3}", script, "fork")
    assert result.seen["of"].startswith("tf_keras.")
    assert [VARIABLE in warning for warning in result.warnings] == [True]


@HAS_BOTH
@pytest.mark.tf_keras
def test_after_the_import_only_the_keras_that_is_there_can_be_asked_for(sh):
    script = f"""
import tfconf
os.environ["{VARIABLE}"] = "1"  # This is too late for `import tensorflow.keras`.
tell(error=error_of(tfconf.apply, {{"runtime.keras": 2}}))
del os.environ["{VARIABLE}"]
tfconf.apply({{"runtime.keras": 3}})
"""
    result = sh.forked(script + WHICH)
    cause = "too late: it is 3, and it cannot become 2, since the program has already imported TensorFlow"
    assert cause in result.seen["error"]
    assert (result.seen["packages"], result.warnings) == (["keras"] * 2, [])


@HAS_BOTH
@pytest.mark.tf_keras
def test_capture_writes_the_key_in_place_of_the_variable(sh):
    captured = sh.tfconf("capture", "--", "python", sh.script(f"os.environ['{VARIABLE}'] = '1'" + WHICH))
    assert "  keras: 2  # script1.py:2" in captured.out
    assert VARIABLE not in captured.out
