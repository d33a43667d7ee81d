"""NVIDIA's wheels for two CUDA versions that install the same files, so that the later overwrites the earlier."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Iterator

from .._errors import Problem
from ..host import installed
from ..host.files import read

_IN_ONE_FOLDER = {"cudnn": "cuDNN", "nccl": "NCCL"}


def problems(path: list[str], cuda: int) -> Iterator[Problem]:
    """`cuda` is the major version that TensorFlow was built for."""
    for site in dict.fromkeys(path):
        packages = {package.name: package for package in installed.packages([site])}
        for name, title in _IN_ONE_FOLDER.items():
            own = packages.get(f"nvidia_{name}_cu{cuda}")
            rivals = [other for other in packages if re.fullmatch(rf"nvidia_{name}_cu(?!{cuda}$)[0-9]+", other)]
            if own and rivals and not _is_intact(own, site):
                ours, theirs = own.name.replace("_", "-"), " and ".join(rivals).replace("_", "-")
                cause = f"{theirs} has overwritten the {title} of {ours}, and this TensorFlow is for CUDA {cuda}"
                fix = f"pip install --force-reinstall --no-deps {ours}=={own.version}"
                yield Problem(f"{cause}; {fix}, and give what needs the other an environment of its own").as_warning()


def _is_intact(package: installed.Package, site: str) -> bool:
    """Its libraries are the ones that pip recorded."""
    recorded = re.findall(r"^(.*\.so[.0-9]*),sha256=([^,]*),", read(package.metadata_folder, "RECORD"), re.MULTILINE)
    return bool(recorded) and all(_digest(os.path.join(site, file)) == digest for file, digest in recorded)


def _digest(path: str) -> str | None:
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
