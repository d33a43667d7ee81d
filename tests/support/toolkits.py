"""Other installations: hosts where the driver and CUDA's libraries lie apart, and other interpreters."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from .build import BUILD
from .shell import compile_c

DRIVER = ("libcuda.so.1", "libnvidia-ml.so.1")


def driver_and_wheels(sh, simgpu):
    """Only the driver is on the loader's path. The rest lies as pip lays it, in the folder that this returns."""
    sh.gpus("12288,12288")
    (driver := sh.folder / "driver").mkdir()
    for library in simgpu.iterdir():
        folder = (
            driver if library.name in DRIVER else sh.folder / "site/nvidia" / library.name[3:].split(".")[0] / "lib"
        )
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, folder)
    sh.env |= {"LD_LIBRARY_PATH": str(driver), "PYTHONPATH": str(sh.folder / "site")}
    return sh.folder / "site/nvidia"


def cudnn(folder, major, minor):
    folder.mkdir()
    name = f"libcudnn.so.{major}"
    command = ["gcc", "-shared", f"-Wl,-soname,{name}", "-o", folder / f"{name}.{minor}.0", "-x", "c", "/dev/null"]
    subprocess.run(command, check=True)
    (folder / name).symlink_to(f"{name}.{minor}.0")
    return folder / name


def link_packages(folder, *, without=()):
    """Links this Python's packages into a folder, except those whose names contain a word of `without`."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in without):
            (folder / entry.name).symlink_to(entry)


def other_python(folder, *, without=("tfconf",)):
    """An interpreter with this one's packages, but for those. Returns it, and its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [site] = folder.glob("lib/*/site-packages")
    link_packages(site, without=without)
    return folder / "bin/python", site


def link_to_tensorflow(folder, functions=()):
    """Returns gcc's flags for linking to TensorFlow's libraries.

    The linker takes seconds to read the real ones, so it gets small ones with the same names that define `functions`.
    The loader never sees those.
    """
    source = "".join(f"void {name}(void) {{}}" for name in functions)
    names = [library.name for library in sorted(Path(BUILD.folder).glob("libtensorflow_*.so.2"))]
    return ["-Wl,--no-as-needed", *(compile_c(folder / "for-the-linker" / name, source) for name in names)]
