"""Builds virtual environments that hold only some of this one's packages, since TensorFlow imports what it finds."""

from __future__ import annotations

import compileall
import importlib.metadata
import shutil
import sysconfig
import venv
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

_ROOT = Path(__file__).parent.parent


def _with_dependencies(names: Iterable[str]) -> list[importlib.metadata.Distribution]:
    found, waiting = {}, list(names)
    while waiting:
        package = importlib.metadata.distribution(waiting.pop())
        if package.name not in found:
            found[package.name] = package
            needs = map(Requirement, package.requires or [])
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return list(found.values())


def holding(folder: Path, *names: str) -> tuple[str, str]:
    """Return the Python and the `tfconf` of a new environment with these packages, and tfconf as a wheel has it."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for package in _with_dependencies([*names, "tfconf"]):
        tops = {file.parts[0] for file in package.files or []} if package.name != "tfconf" else set()
        for top in tops - {"..", "bin", "__pycache__"} - {one.name for one in site.iterdir()}:
            (site / top).symlink_to(package.locate_file(top))
    shutil.copytree(_ROOT / "tfconf", site / "tfconf")
    shutil.copytree(_ROOT / "schemas", site / "tfconf" / "schemas")
    shutil.copy(_ROOT / "tfconf.pth", site)
    compileall.compile_dir(site / "tfconf", quiet=1)
    compileall.compile_dir(site, maxlevels=0, quiet=1)

    python, command = folder / "bin" / "python", folder / "bin" / "tfconf"
    command.write_text(f"#!{python}\nimport sys\nfrom tfconf.cli.main import main\nsys.exit(main())\n")
    command.chmod(0o755)
    return str(python), str(command)
