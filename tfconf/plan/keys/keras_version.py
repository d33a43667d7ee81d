"""The key `runtime.keras`, which runtime.py lists. It chooses which Keras `tf.keras` is."""

import os
import sys

from ..._timeline import Phase
from ...host import installed, programs
from ...host.installed import Version
from ...host.machine import Machine
from ...profile import variables
from ...tf.state import TensorFlowState
from ..context import Context
from ..decision import CannotApply, Decision, NotDescribed, Reading, set_variable
from . import Key, echo, seen

NAME = "runtime.keras"
_VARIABLE = "TF_USE_LEGACY_KERAS"
_FIRST_WITH_KERAS_3 = (2, 16)
_FOLDER_OF_KERAS_2 = os.path.join("tf_keras", "api", "_v2")


def keras(value: int, context: Context) -> Decision:
    machine = context.machine
    steps, reason = [set_variable(_VARIABLE, int(value == 2))], ""
    if context.command and not machine.python.certain:
        reason = "each Python process checks that it has this Keras, as COMMAND does not show which will run"
    elif _own_keras_is_2(context):
        if value == 3:
            wanted = "tensorflow>=2.16" if context.tensorflow_is_before(_FIRST_WITH_KERAS_3) else "keras>=3"
            raise CannotApply(f"this TensorFlow has Keras 2; run `{_pip_install(machine, wanted)}`, or set {NAME} to 2")
        steps, reason = [], "it is this TensorFlow's own Keras"
    elif value == 2:
        _require_tf_keras(machine)
    inherited = context.inherited.get(_VARIABLE)
    if steps and inherited and variables.TABLE[_VARIABLE].parse(inherited) != value:
        reason = f"it replaces the inherited {_VARIABLE}"
    return Decision(value, reason, steps, reader=lambda state: _read_keras_against(state, value))


def will_be_keras_2(context: Context) -> bool:
    """Return whether `tf.keras` is Keras 2 under this profile and this environment."""
    by_variable = variables.TABLE[_VARIABLE].parse(context.environ.get(_VARIABLE, ""))
    return context.tensorflow_is_before(_FIRST_WITH_KERAS_3) or bool(context.value(NAME, by_variable) == 2)


def _own_keras_is_2(context: Context) -> bool:
    """Return whether the package `keras` is Keras 2. A host file gives only TensorFlow's version."""
    release = _release_of("keras", context.machine)
    return release < (3,) if release else context.tensorflow_is_before(_FIRST_WITH_KERAS_3)


def _release_of(package: str, machine: Machine) -> Version:
    """Return the major and minor version of an installed package, or () if it is not known."""
    found = (one for one in installed.packages(machine.python.path) if one.name in (package, f"{package}_nightly"))
    return next((installed.version_in(one.version)[:2] for one in found), ())


def _require_tf_keras(machine: Machine) -> None:
    """Raise unless the package tf-keras is there, in the one release that works with this TensorFlow."""
    if machine.files is None:
        raise NotDescribed("whether tf-keras is installed")
    if not machine.tensorflow or not machine.tensorflow.version:
        return
    needed, found = installed.version_in(machine.tensorflow.version)[:2], _release_of("tf_keras", machine)
    if found and found != needed:
        fault = f"but {installed.dotted(found)} is installed"
    elif not found and not any(os.path.isdir(os.path.join(folder, "tf_keras")) for folder in machine.python.path):
        fault = "which is not installed"
    else:
        return
    package = "tf-keras-nightly" if "dev" in machine.tensorflow.version else "tf-keras"
    # Without --no-deps, pip would install the package `tensorflow` on top of a build such as tensorflow-cpu.
    fix = _pip_install(machine, "--no-deps", f"{package}=={installed.dotted(needed)}.*")
    raise CannotApply(f"Keras 2 needs the package {package} {installed.dotted(needed)}, {fault}; run `{fix}`")


def _pip_install(machine: Machine, *arguments: str) -> str:
    python = "python" if machine.files is None else machine.python.executable
    return programs.spelled([python, "-m", "pip", "install", *arguments])


def _major_version(is_tf_keras: bool) -> int:
    return 2 if is_tf_keras or getattr(sys.modules.get("keras"), "__version__", "").startswith("2.") else 3


def read_keras(state: TensorFlowState) -> Reading:
    """Return which Keras `tf.keras` is. TensorFlow chooses at its first use, so this must not be that use."""
    if model := vars(vars(state.tf).get("keras", state.tf)).get("Model"):
        return seen(_major_version(model.__module__.startswith("tf_keras.")))
    return echo(_major_version(variables.TABLE[_VARIABLE].parse(os.environ.get(_VARIABLE, "")) == 2))


def _read_keras_against(state: TensorFlowState, planned: int) -> Reading:
    """Also look at what `import tensorflow.keras` gives, which TensorFlow has chosen during its own import."""
    by_import = _major_version(any(str(folder).endswith(_FOLDER_OF_KERAS_2) for folder in state.tf.__path__))
    if by_import != planned:
        return seen(by_import)
    if (reading := read_keras(state)).value != planned:
        state.calls.places[NAME] = f"the script or a library, through {_VARIABLE},"
    return reading


KEY = Key(keras, read_keras, Phase.IMPORTED)
