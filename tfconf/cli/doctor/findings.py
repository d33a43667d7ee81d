"""This module finds the machine's problems, each with its fix.

A problem that would stop the job or defeat the profile is an error, and the rest are warnings.
"""

import contextlib
import mmap
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from ..._errors import Problem, TfconfError
from ..._slips import did_you_mean, likely_meant
from ..._text import concealed, counted, quoted, whole_number
from ...executor.settle import settle
from ...host import installed, mask, programs
from ...host.files import read
from ...host.machine import Machine
from ...host.processes import ThreadLimit
from ...host.trial_child import Reply
from ...plan import planner, presets
from ...plan.context import Context
from ...plan.decision import Plan
from ...profile import variables
from . import cuda_errors
from .rehearsal import NeededLibrary

OLDEST_PYTHON = (3, 10)
TESTED_TENSORFLOW = ((2, 10), (2, 22))  # These are the oldest and the newest release.
# On some platforms `tensorflow` is an empty package that depends on one of these.
_PLATFORM_BUILDS = ("tensorflow_intel", "tensorflow_macos", "tensorflow_cpu_aws", "tensorflow_aarch64")
# NVIDIA's wheels of these libraries install the same files for every CUDA version, so one overwrites another.
_OVERLAPPING_WHEELS = {"cudnn": "cuDNN", "nccl": "NCCL"}
# This matches the log lines in which TensorFlow says why it will not use a GPU.
_GPU_COMPLAINT = r"\] (.*(?:failed call to|Ignoring visible gpu|Could not find cuda drivers).*)"
_ADD_PRESET = "add `preload: {presets: [cuda]}` to the profile, or use gpu-dev"

# TensorFlow 2.22 has this many threads beside its pools, with the main one, and a pipeline adds as many again.
_BESIDE_POOLS = 4
_MOST_BLAS_THREADS = 64  # The OpenBLAS in NumPy's wheels is built with this maximum.

_PREFIX = "TF_"
_NAME = re.compile(rb"TF_[A-Za-z0-9_]+")
_CODE_FILE = re.compile(r".*\.(py|pyd|dll|dylib|so(\.[0-9]+)*)")
_PACKAGES_BESIDE = ("tensorflow-plugins", "keras", "tf_keras")
_IN_EVERY_BUILD = "TF_CPP_MIN_LOG_LEVEL"
# The build has only the start of these names, which the compiler may merge into its code.
_COMPOSED = ("TF_FLAG_",)


def version_of(package: str, machine: Machine) -> str | None:
    return next((one.version for one in installed.packages(machine.python.path) if one.name == package), None)


def has_hook(machine: Machine) -> bool:
    return any(os.path.isfile(os.path.join(folder, "tfconf.pth")) for folder in machine.python.path)


def _another_active_python(context: Context) -> str | None:
    """Return the active environment's Python if it is not the one being examined, as when pipx installed tfconf."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        prefix = context.environ.get(name)
        if prefix and os.path.realpath(prefix) != os.path.realpath(context.machine.python.prefix):
            return programs.python_in(prefix)
    return None


def of_installation(context: Context, rehearsal: Reply) -> Iterator[Problem]:
    """Yield the problems of the Python environment: TensorFlow, NVIDIA's wheels, tf-keras and tfconf's hook."""
    machine = context.machine
    if not machine.tensorflow:
        other = _another_active_python(context)
        fix = other and f"for the active environment, run `tfconf doctor --python {programs.spelled([other])}`"
        yield Problem(f"TensorFlow is not installed for {machine.python.executable}; {fix or 'pip install tensorflow'}")
    yield from _of_rival_builds(machine)
    yield from _of_bytecode(machine, rehearsal)
    if cuda := presets.cuda_major(context):
        yield from _overwritten_wheels(machine.python.path, cuda)
    if context.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True") and not version_of("tf_keras", machine):
        release = installed.version_in((machine.tensorflow and machine.tensorflow.version) or "2")[:2]
        fix = f"unset it, or run `pip install --no-deps 'tf-keras=={installed.dotted(release)}.*'`"
        yield Problem(f"TF_USE_LEGACY_KERAS is set, but tf-keras is not installed; {fix}")
    yield from _of_tensorflows_version(rehearsal.version or (machine.tensorflow and machine.tensorflow.version))
    yield from _of_hook(context)


def _of_rival_builds(machine: Machine) -> Iterator[Problem]:
    packages = machine.tensorflow.packages if machine.tensorflow else []
    rivals = [one for one in packages if one.name not in _PLATFORM_BUILDS]
    if len(rivals) > 1:
        found = " and ".join(f"{one.name} {one.version}" for one in rivals).replace("_", "-")
        names = " ".join(dict.fromkeys(one.name.replace("_", "-") for one in rivals))
        message = f"{found} overwrite each other's files; pip uninstall {names}, then install one of them"
        yield Problem(message).as_warning()


def _of_bytecode(machine: Machine, rehearsal: Reply) -> Iterator[Problem]:
    if folders := rehearsal.uncompiled:
        names = " and ".join(map(os.path.basename, folders))
        cause = f"Python has no bytecode for {names} and saves none, so every start compiles the source again"
        command = programs.spelled([machine.python.executable, "-m", "compileall", "-q", *folders])
        yield Problem(f"{cause}; as a user who may write there, or in the image's build, run `{command}`").as_warning()


def _of_hook(context: Context) -> Iterator[Problem]:
    machine = context.machine
    if installed.version_in(machine.python.version) < OLDEST_PYTHON:
        oldest = installed.dotted(OLDEST_PYTHON)
        cause = f"Python {machine.python.version} is too old for tfconf, so no profile can be applied to it"
        yield Problem(f"{cause}; use Python {oldest} or later, or get just the variables from `tfconf env`")
    elif not has_hook(machine):
        fix = "run `pip install .` in tfconf's source folder, or use `tfconf apply PROFILE -- COMMAND`"
        problem = Problem(f"the hook (tfconf.pth) is not installed, so TFCONF_PROFILE configures nothing; {fix}")
        yield problem if context.environ.get("TFCONF_PROFILE") else problem.as_warning()


def _of_tensorflows_version(version: str | None) -> Iterator[Problem]:
    release, (oldest, newest) = installed.version_in(version or "")[:2], TESTED_TENSORFLOW
    if release and not oldest <= release <= newest:
        tested = f"tfconf is tested with TensorFlow {installed.dotted(oldest)} to {installed.dotted(newest)}"
        outdated = "tfconf" if release > newest else "TensorFlow"
        fix = f"upgrade {outdated}, or check with `tfconf apply PROFILE` what takes effect"
        yield Problem(f"{tested}, and this is {version}; {fix}").as_warning()


def of_gpus(context: Context, found: list[NeededLibrary], rehearsal: Reply) -> Iterator[Problem]:
    """Yield the reasons why TensorFlow would not use this machine's GPUs."""
    machine, build = context.machine, context.machine.tensorflow
    if context.value("gpus.visible") == "none" or not build:
        return
    if failure := _why_cuda_fails(context, rehearsal):
        yield Problem(failure).as_warning() if machine.driver.cards == [] else Problem(failure)
        yield from _of_libraries(found, context) if context.allowed_gpus else []
    elif machine.driver.cards is None:
        in_container = "in a container, add `utility` to its driver capabilities"
        problem = Problem(f"{machine.driver.trouble}; reinstall the driver, or reboot after an upgrade; {in_container}")
        may_have_lost_gpus = rehearsal.gpus == 0 and context.allowed_gpus is None and build.cuda is not False
        yield problem if may_have_lost_gpus else problem.as_warning()
    elif machine.driver.cards and not context.allowed_gpus:
        hidden = f"{mask.VARIABLE}={quoted(context.environ[mask.VARIABLE])} hides every GPU"
        yield Problem(f"{hidden}; to use one, unset the variable").as_warning()
    elif context.allowed_gpus and build.cuda is False:
        cause = f"this host has {counted(len(context.allowed_gpus), 'GPU')}, but this TensorFlow is a CPU-only build"
        problem = Problem(f"{cause}; {presets.gpu_build(machine)}")
        wants_gpus = context.settings.keys() & {"gpus.visible", "memory.limit", "memory.split"}
        yield problem if wants_gpus else problem.as_warning()
    elif context.allowed_gpus:
        yield from _of_visible_cards(context, found, rehearsal)


def _why_cuda_fails(context: Context, rehearsal: Reply) -> str | None:
    """Explain a failed start of CUDA, unless it only confirms that the host or the mask has no card."""
    start, build = rehearsal.cuda_start, context.machine.tensorflow
    if not start or (start.library and not start.code) or (build and build.cuda is False):
        return None
    finds_nothing = not start.library or start.code == cuda_errors.NO_DEVICE
    return None if finds_nothing and not context.allowed_gpus else cuda_errors.explained(start)


def _of_visible_cards(context: Context, found: list[NeededLibrary], rehearsal: Reply) -> Iterator[Problem]:
    cards = [gpu.card for gpu in context.allowed_gpus or []]
    for text in [*planner.fault_warnings(cards), *planner.kernel_warnings(cards, context.machine)]:
        yield Problem(text).as_warning()
    causes = [*_of_libraries(found, context), *_of_old_driver(context)]
    yield from causes
    lacks_library = any(library.required and not library.winner for library in found)
    if rehearsal.gpus == 0 and not causes and not lacks_library:
        complaint = re.search(_GPU_COMPLAINT, rehearsal.ending.errors)
        could_be_libraries = "cuda" not in context.value("preload.presets", []) and not complaint
        fix = _ADD_PRESET if could_be_libraries else "CUDA itself starts, so read TensorFlow's log under `debug`"
        cause = f": {concealed(complaint[1])[:300]}" if complaint else ""
        yield Problem(f"the driver shows {counted(len(cards), 'GPU')}, but TensorFlow registered none{cause}; {fix}")


def _of_libraries(found: list[NeededLibrary], context: Context) -> Iterator[Problem]:
    """Yield the library problems that keep TensorFlow from the GPUs. The plan reports what a preset cannot find."""
    needed = [library for library in found if library.needed_by == "cuda" and library.required]
    has_preset = "cuda" in context.value("preload.presets", [])
    install = presets.how_to_install("cuda", context.machine.tensorflow)
    usable = {library.file: [copy for copy in library.copies if not copy.fault] for library in needed}
    not_loaded = [library.file for library in needed if not library.winner]
    absent = [file for file in not_loaded if not usable[file]]
    unreached = [file for file in not_loaded if usable[file]]
    if absent and not has_preset:
        where = context.search.described()
        yield Problem(f"TensorFlow needs {', '.join(absent)}, not found in {where}; {install}, and {_ADD_PRESET}")
    if unreached:
        where = os.path.dirname(usable[unreached[0]][0].path)
        yield Problem(f"TensorFlow does not look where {', '.join(unreached)} lie, such as {where}; {_ADD_PRESET}")
    for library in needed:
        winner = library.winner
        if winner and winner.fault:
            fix = f"remove it, and {install}"
            if usable[library.file]:
                remove = f"take {os.path.dirname(winner.path)} out of {winner.found_in}"
                fix = f"to get {usable[library.file][0].path}, {remove}" + ("" if has_preset else f", or {_ADD_PRESET}")
            named = f"{winner.path} ({winner.version})" if winner.version else winner.path
            yield Problem(f"{named} wins, but {winner.fault}; {fix}")


def _of_old_driver(context: Context) -> Iterator[Problem]:
    driver, needed = context.machine.driver, presets.cuda_major(context) or 0
    offered = int((driver.newest_cuda or "0").partition(".")[0])
    if 0 < offered < needed:
        cause = f"driver {driver.version} runs CUDA {offered} at most, and this TensorFlow needs CUDA {needed}"
        yield Problem(f"{cause}; upgrade the driver")


def _overwritten_wheels(path: list[str], cuda: int) -> Iterator[Problem]:
    """Warn of each wheel for TensorFlow's major CUDA version, `cuda`, that another version's wheel has overwritten."""
    for site in dict.fromkeys(path):
        packages = {package.name: package for package in installed.packages([site])}
        for name, title in _OVERLAPPING_WHEELS.items():
            own = packages.get(f"nvidia_{name}_cu{cuda}")
            rivals = [other for other in packages if re.fullmatch(rf"nvidia_{name}_cu(?!{cuda}$)[0-9]+", other)]
            if own and rivals and not _is_intact(own, site):
                ours, theirs = own.name.replace("_", "-"), " and ".join(rivals).replace("_", "-")
                cause = f"{theirs} has overwritten the {title} of {ours}, and this TensorFlow is for CUDA {cuda}"
                fix = f"pip install --force-reinstall --no-deps {ours}=={own.version}"
                yield Problem(f"{cause}; {fix}, and give what needs the other an environment of its own").as_warning()


def _is_intact(package: installed.Package, site: str) -> bool:
    """Return whether the package's libraries still have the sizes that pip recorded. No two builds have the same."""
    recorded = re.findall(r"^(.*\.so[.0-9]*),.*,([0-9]+)\r?$", read(package.metadata_folder, "RECORD"), re.MULTILINE)
    sizes = {os.path.join(site, file): int(size) for file, size in recorded}
    return bool(sizes) and all(os.path.isfile(path) and os.path.getsize(path) == size for path, size in sizes.items())


def of_threads(context: Context, plan: Plan, limits: Iterable[ThreadLimit]) -> Iterator[Problem]:
    """Yield an error for a limit that the first op would pass, and a warning for one that tf.data would."""
    at_first_op, with_pipeline, pools = _threads_of_job(context, plan)
    needs = f"the job would start about {with_pipeline} threads ({pools})"
    fix = "raise the limit, or lower threads.intra_op, threads.inter_op, threads.blas and data.threads"
    for limit in limits:
        # Root's own threads include the kernel's, and say nothing of another user's.
        room = limit.most - (0 if limit.spares_this_user else limit.in_use)
        if with_pipeline <= room:
            continue
        allowed = f"{limit.name} allows {limit.most}"
        if limit.spares_this_user:
            outcome = f"{allowed}, so it would abort in pthread_create for any user but the host's root"
        else:
            when = "its first op" if at_first_op > room else "a pipeline"
            outcome = f"{allowed}, of which {limit.in_use} are in use, so {when} would abort in pthread_create"
        problem = Problem(f"{needs}, but {outcome}; {fix}")
        yield problem if at_first_op > room and not limit.spares_this_user else problem.as_warning()


def _threads_of_job(context: Context, plan: Plan) -> tuple[int, int, str]:
    """Return how many threads the job has at its first op, how many with a pipeline, and the words for its pools."""
    workers = context.placement.local_workers()
    if seated := context.seated(at_most=1):
        with contextlib.suppress(TfconfError):  # A worker's own refusal is not about threads.
            context, plan = settle(seated[0])
            workers = context.placement.local_workers()
    cpus = len(plan.affinity or context.machine.cpus)  # TensorFlow gives each pool one thread for each of these.

    def planned(key: str, otherwise: int) -> int:
        size = plan.decisions[key].value if key in plan.decisions else None
        return size if isinstance(size, int) and size > 0 else otherwise

    intra_op, inter_op, data = (planned(key, cpus) for key in ("threads.intra_op", "threads.inter_op", "data.threads"))
    blas = planned("threads.blas", _blas_threads(context.environ, cpus)) - 1  # The main thread is one of this pool.
    at_first_op = workers * (intra_op + inter_op + blas + _BESIDE_POOLS)
    with_pipeline = at_first_op + workers * (data + _BESIDE_POOLS)

    pools = f"{intra_op} intra-op, {inter_op} inter-op, {blas} for BLAS and {data} for a tf.data pipeline"
    pools += f", in each of {workers} workers" if workers > 1 else ""
    return at_first_op, with_pipeline, pools


def _blas_threads(environ: Mapping[str, str], cpus: int) -> int:
    """Return the size of the pool that OpenBLAS starts when TensorFlow imports NumPy."""
    limit = whole_number(environ.get("OPENBLAS_NUM_THREADS", "")) or whole_number(environ.get("OMP_NUM_THREADS", ""))
    return min(limit or cpus, cpus, os.cpu_count() or cpus, _MOST_BLAS_THREADS)


def of_unknown_variables(context: Context, mapped: Iterable[str]) -> Iterator[Problem]:
    """Warn of each TF_ variable whose name is nowhere in TensorFlow. `mapped` has the files that its import loads.

    The build is searched, and no list is kept, because builds differ: NVIDIA's reads variables that PyPI's does not.
    """
    build = context.machine.tensorflow
    # The search reads over a gigabyte, so it is spared for the variables that tfconf itself knows.
    ours = filter(variables.steers, context.environ)  # Terraform's variables have the same prefix.
    names = sorted(name for name in ours if name.startswith(_PREFIX) and name not in variables.TABLE)
    if not build or not names:
        return
    known = _names_in(_code_files(build.folder, mapped))
    if _IN_EVERY_BUILD not in known:
        cause = f"the search of {build.folder} finds not even {_IN_EVERY_BUILD}"
        doubt = f"cannot tell whether TensorFlow reads {', '.join(names)}"
        yield Problem(f"{doubt}: {cause}; check the spelling yourself").as_warning()
        return
    starts = (*_COMPOSED, *(name for name in known if name.endswith("_") and name.count("_") > 2))
    for name in names:
        setting = context.settings.get(f"env.{name}")
        is_warned_of = setting and variables.meant_by(name)  # The profile's load has done that.
        if name not in known and not name.startswith(starts) and not is_warned_of:
            fix = did_you_mean(likely_meant(name, sorted(known))) or "remove it, unless another program reads it"
            message = f"{name} is not found in this build of TensorFlow, which therefore ignores it; {fix}"
            yield (setting.problem(f"env.{name}", message) if setting else Problem(message)).as_warning()


def _code_files(folder: str, mapped: Iterable[str]) -> set[str]:
    """Return the libraries and Python files of TensorFlow, its plugins and Keras. Conda keeps some libraries apart."""
    paths = {path for path in mapped if "tensorflow" in os.path.basename(path)}
    for package in [folder, *(os.path.join(os.path.dirname(folder), name) for name in _PACKAGES_BESIDE)]:
        for parent, subfolders, files in os.walk(package):
            subfolders[:] = [name for name in subfolders if name not in ("include", "__pycache__")]
            paths.update(os.path.join(parent, name) for name in files if _CODE_FILE.fullmatch(name))
    return set(map(os.path.realpath, paths))


def _names_in(paths: Iterable[str]) -> set[str]:
    names: set[bytes] = set()
    for path in paths:
        with (
            contextlib.suppress(OSError, ValueError),  # An empty file cannot be mapped.
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            names.update(_NAME.findall(content))
    return {name.decode() for name in names}
