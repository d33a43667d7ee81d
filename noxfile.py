"""`nox` runs the suite on the oldest and newest TensorFlow and Python, on some between, and on Windows."""

import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"

_OLDEST, _NEWEST = "tensorflow==2.10.*", "tensorflow==2.22.*"
# These go with each TensorFlow. Up to 2.15 its Keras is Keras 2, and 2.10 does not say that it needs NumPy 1.
_BESIDE = {
    _OLDEST: ["numpy<2"],
    "tensorflow==2.15.*": [],
    "tensorflow==2.16.*": ["tf-keras==2.16.*"],
    "tensorflow==2.19.*": ["tf-keras==2.19.*"],
    _NEWEST: ["tf-keras==2.22.*", "numpy<2.6"],
    "tensorflow-cpu<2.23": ["numpy<2.6"],
}
_LAUNCHER_TESTS = [f"tests/host/test_{name}.py" for name in ("launchers", "launcher_commands", "schedulers")]


@nox.session
@nox.parametrize(
    ("python", "tensorflow"),
    [
        nox.param("3.10", _OLDEST, id="2.10"),
        nox.param("3.11", "tensorflow==2.15.*", id="2.15"),
        nox.param("3.10", "tensorflow==2.16.*", id="2.16"),
        nox.param("3.12", "tensorflow==2.19.*", id="2.19"),
        nox.param("3.13", _NEWEST, id="2.22"),
        nox.param("3.11", "tensorflow-cpu<2.23", id="cpu"),
    ],
)
def tests(session: nox.Session, tensorflow: str) -> None:
    """The tests that start no TensorFlow run only at the two ends, which have the oldest and the newest Python."""
    selection = [] if tensorflow in (_OLDEST, _NEWEST) else ["-m", "tensorflow or gpu"]
    _run_tests(session, [tensorflow, *_BESIDE[tensorflow]], [*selection, *session.posargs])


@nox.session(python="3.11")
def logs(session: nox.Session) -> None:
    """This pair warns about every one of TensorFlow's protobuf files."""
    session.env["WATCH_BINDS_AT_ONCE"] = "1"  # TensorFlow 2.20 crashes under the tests' lazy binding of symbols.
    _run_tests(session, ["tensorflow==2.20.*", "protobuf==6.31.1"], ["tests/tf/test_logging.py"])


@nox.session(python="3.11")
def spark(session: nox.Session) -> None:
    """Spark is too large an install for the usual test run. It needs Java too."""
    _run_tests(session, ["tensorflow<2.23", "pyspark", "pandas", "pyarrow"], ["tests/spark"])


@nox.session
@nox.parametrize(
    ("version", "tensorflow"),
    [nox.param("3.10", _OLDEST, id="2.10"), nox.param("3.12", _NEWEST, id="2.22")],
)
def windows(session: nox.Session, version: str, tensorflow: str) -> None:
    """This runs a Windows Python under Wine. It needs wine, wine64 and micromamba."""
    session.install("uv")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        session.run("uv", "build", "--quiet", "--out-dir", folder)
        [wheel] = folder.glob("*.whl")
        packages = [wheel, tensorflow, *_BESIDE[tensorflow], "hypothesis", "joblib", "pytest", "pytest-xdist"]
        tests = session.posargs or ["tests/profile", "tests/plan", *_LAUNCHER_TESTS, "tests/windows"]
        session.run("tests/support/windows-python", folder, version, *packages, external=True)
        python = [folder / "python", "-I", "-m"]  # Without -I, the checkout would shadow the installed tfconf.
        try:
            # Only a pip that runs on Windows makes tfconf.exe.
            session.run(*python, "pip", "install", "-q", "--no-deps", "--force-reinstall", wheel, external=True)
            session.run(*python, "pytest", "-p", "no:cacheprovider", *tests, external=True)
        finally:
            session.run(folder / "stop", external=True)


def _run_tests(session: nox.Session, packages: list[str], arguments: list[str]) -> None:
    session.install(*packages, "-e", ".[test]", env={"UV_COMPILE_BYTECODE": "1"})
    session.run("pytest", "-n", "2", *arguments)
