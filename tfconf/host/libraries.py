"""This module finds native libraries on any platform, and checks their files. It never loads one."""

import fnmatch
import functools
import glob
import os
import re
import shutil
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from . import installed
from .files import absolute, entries, head
from .installed import Version
from .programs import Interpreter

PROFILE, WHEEL, SYSTEM = "preload.paths", "pip wheel", "system"
LOADER_PATH = {"linux": "LD_LIBRARY_PATH", "darwin": "DYLD_LIBRARY_PATH", "win32": "PATH"}

_MACHINES = {3: "32-bit x86", 21: "PowerPC", 22: "s390", 40: "32-bit Arm", 62: "x86-64", 183: "AArch64", 243: "RISC-V"}
_HEADER_BYTES = 64
_CLASS_64_BIT = 2


class Place(NamedTuple):
    """A place is a folder or a file, with how it was found."""

    path: str
    how: str


def file_patterns(name: str, version: str | None, platform: str) -> list[str]:
    """Return glob patterns for the file names that a library may have, the usual one first."""
    if re.search(r"\.(so(\.[0-9.]+)?|dylib|dll)$", name):
        return [glob.escape(name) + (f".{version}" if version and name.endswith(".so") else "")]
    name = glob.escape(name)
    if platform == "win32":
        if version:
            return [f"{name}{form.format(version)}.dll" for form in ("64_{}", "{}", ".{}", "64_{}0_0", "_{}0_0")]
        return [f"{name}.dll", f"lib{name}.dll", f"{name}64_[0-9]*.dll", f"{name}.[0-9]*.dll"]
    exact = f".{version}" if version else ""
    fuller = f"{exact}.[0-9]*"
    form = "{}{}.dylib" if platform == "darwin" else "{}.so{}"
    stems = [name, f"lib{name}"] if name.startswith("lib") else [f"lib{name}"]
    return [form.format(stem, suffix) for stem in stems for suffix in (exact, fuller)]


def version_of(path: str) -> Version:
    """Return a library's version, from its real file name or its wheel, or () if neither gives a minor version."""
    version = installed.version_in(os.path.basename(os.path.realpath(path)).partition(".so.")[2])
    if len(version) > 1:
        return version
    if in_wheel := re.fullmatch(r"(.*)[/\\]nvidia[/\\](\w+)[/\\](?:lib|bin)[/\\][^/\\]+", path):
        site, name = in_wheel.groups()
        for package in installed.packages([site]):
            if re.fullmatch(rf"nvidia_{name}(_cu[0-9]+)?", package.name):
                return installed.version_in(package.version)
    return ()


class Files(NamedTuple):
    """This class looks up a machine's files. The system's folders are under `root`, which tests replace."""

    environ: Mapping[str, str]
    platform: str
    root: str

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)


class LibrarySearch:
    """This class searches for libraries: in the profile's `paths`, then around the interpreter, then on the system."""

    def __init__(self, paths: Sequence[str], target: Interpreter, files: Files) -> None:
        self._paths, self._target = paths, target
        self._environ, self._platform, self._root = files
        self._entries = functools.cache(entries)

    @functools.cached_property
    def folders(self) -> list[Place]:
        """Return the folders to search that exist, in order."""
        return [place for place in dict.fromkeys(self._candidates()) if os.path.isdir(place.path)]

    def copies(self, patterns: list[str], folders: list[Place] | None = None) -> list[Place]:
        """Return the best match for `patterns` in each folder, in the order of the search."""
        found: dict[str, Place] = {}
        for folder in self.folders if folders is None else folders:
            if path := next(self._matches(folder, patterns), None):
                found.setdefault(os.path.realpath(path), Place(path, folder.how))
        return list(found.values())

    def _matches(self, folder: Place, patterns: list[str]) -> Iterator[str]:
        for pattern in patterns:
            for name in sorted(fnmatch.filter(self._entries(folder.path), pattern), key=_newest_first):
                path = os.path.join(folder.path, name)
                if os.path.isfile(path) and (folder.how == PROFILE or not _is_for_another_use(path)):
                    yield path

    def described(self) -> str:
        """Return the folders that are searched, as text for a message."""
        named = [re.sub(r"(?<=[/\\]nvidia[/\\])\w+", "*", place.path) for place in self.folders if place.how != SYSTEM]
        absent = [f"{path} (no such folder)" for path in self._paths if not os.path.isdir(path)]
        return ", ".join([*absent, *dict.fromkeys(named), "the system's library folders"])

    def libdevice(self, cuda: int | None) -> Place | None:
        """Return the toolkit that has XLA's device library. `cuda` is TensorFlow's major CUDA version."""
        toolkits = [*self._toolkits(), Place(os.path.join(self._root, "usr/local/cuda"), "the CUDA toolkit")]
        holders = (
            toolkit
            for toolkit in toolkits
            if os.path.isfile(os.path.join(toolkit.path, "nvvm/libdevice/libdevice.10.bc"))
        )
        return next((place for place in holders if _suits_cuda(place, cuda)), None)

    def ptxas(self, cuda: int | None) -> str | None:
        """Return the path of a ptxas for TensorFlow's major CUDA version.

        A later version lacks support for older cards.
        """
        folders = [
            Place(os.path.join(toolkit.path, "bin"), toolkit.how)
            for toolkit in (self.libdevice(cuda), *self._toolkits())
            if toolkit
        ]
        folders += [Place(folder, "PATH") for folder in self._environ.get("PATH", "").split(os.pathsep)]
        for folder in folders:
            found = shutil.which("ptxas", path=folder.path)
            if found and _suits_cuda(Place(os.path.dirname(os.path.normpath(folder.path)), folder.how), cuda):
                return found
        return None

    def _toolkits(self) -> list[Place]:
        """Return the folders that may hold nvvm/libdevice and bin/ptxas."""
        places = [Place(folder, PROFILE) for path in self._paths for folder in (path, os.path.dirname(path))]
        places += [Place(folder, WHEEL) for site in self._target.path for folder in _glob(site, "nvidia/*")]
        for home in self._homes():
            places += [home, *(Place(os.path.join(home.path, sub), home.how) for sub in ("lib", "Library"))]
        return [*places, Place(os.path.join(self._root, "usr/lib/cuda"), SYSTEM)]

    def _homes(self) -> Iterator[Place]:
        """Yield the interpreter's prefix, and the Conda environment and the CUDA toolkits that variables name."""
        yield Place(self._target.prefix, "the interpreter's prefix")
        for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"):
            if self._environ.get(name):
                yield Place(absolute(self._environ[name]), name)

    def _candidates(self) -> Iterator[Place]:
        """Yield every folder to search, in order, whether or not it exists."""
        is_windows = self._platform == "win32"
        if is_windows:
            yield from self._visual_c_folders()
        yield from (Place(path, PROFILE) for path in self._paths)
        for site in self._target.path:
            for pattern in ("nvidia/*/bin" if is_windows else "nvidia/*/lib", "tensorrt_libs"):
                yield from (Place(folder, WHEEL) for folder in _glob(site, pattern))
        for home in self._homes():
            for pattern in ("Library/bin", "bin", "bin/x64") if is_windows else ("lib", "lib64", "targets/*/lib"):
                yield from (Place(folder, home.how) for folder in _glob(home.path, pattern))
        yield from self.loader_folders()
        for pattern in ("usr/local/cuda/lib64", "usr/local/cuda-*/lib64") if self._platform == "linux" else ():
            yield from (Place(folder, "the CUDA toolkit") for folder in _glob(self._root, pattern))

    def loader_folders(self) -> Iterator[Place]:
        """Yield the folders in which the system's loader looks without help."""
        variable = LOADER_PATH.get(self._platform, "LD_LIBRARY_PATH")
        for folder in filter(None, self._environ.get(variable, "").split(";" if self._platform == "win32" else ":")):
            yield Place(absolute(folder), variable)
        if self._platform != "win32":
            usual = ["/opt/homebrew/lib", "/usr/local/lib"] if self._platform == "darwin" else ["/lib64", "/usr/lib64"]
            for folder in [*self._ld_so_conf_folders(), *usual, "/lib", "/usr/lib"]:
                yield Place(os.path.join(self._root, folder.lstrip("/")), SYSTEM)

    def _ld_so_conf_folders(self) -> list[str]:
        """Return the folders that /etc/ld.so.conf lists. Every distribution has it include those of ld.so.conf.d."""
        files = [*_glob(self._root, "etc/ld.so.conf.d/*.conf"), *_glob(self._root, "etc/ld.so.conf")]
        return [folder for file in files for folder in re.findall(r"(?m)^[ \t]*(/[^\s#]*)", os.fsdecode(head(file)))]

    def _visual_c_folders(self) -> Iterator[Place]:
        if home := self._environ.get("VCToolsRedistDir") or self._environ.get("VCTOOLSREDISTDIR"):
            is_32_bit = self._environ.get("PROCESSOR_ARCHITECTURE") == "x86" or sys.maxsize < 2**32
            folder = os.path.join(home, "x86" if is_32_bit else "x64")
            for name in sorted(entries(folder), key=_newest_first):
                if re.fullmatch(r"Microsoft\.VC[0-9]+\.(CRT|OpenMP)", name, re.IGNORECASE):
                    yield Place(os.path.join(folder, name), "VCToolsRedistDir")


def is_of_another_cuda(path: str, cuda: int | None) -> bool:
    """Return whether a folder in `path`, such as nvidia/cu13 or cuda-13.0, names another major version than `cuda`."""
    named = re.search(
        r"[/\\](?:nvidia[/\\]cu|cuda-)([0-9]{2})(?:\.[0-9]+)?(?:[/\\]|$)", os.path.realpath(absolute(path))
    )
    return bool(cuda and named and int(named[1]) != cuda)


def _suits_cuda(toolkit: Place, cuda: int | None) -> bool:
    """Return False if the toolkit shows another major version than `cuda`. The profile's own folders always suit."""
    if not cuda or toolkit.how == PROFILE:
        return True
    if toolkit.how == WHEEL:
        site = os.path.dirname(os.path.dirname(toolkit.path))
        versioned_files = _glob(site, f"nvidia_{glob.escape(os.path.basename(toolkit.path))}_cu[0-9]*.dist-info")
    else:
        versioned_files = _glob(toolkit.path, "lib*/libcudart.so.[0-9]*")
    majors = {installed.version_in(os.path.basename(file))[0] for file in versioned_files}
    return cuda in majors if majors else not is_of_another_cuda(toolkit.path, cuda)


def _glob(folder: str, pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), *pattern.split("/"))))


def _newest_first(name: str) -> list[int]:
    return [-int(number) for number in re.findall(r"[0-9]+", name)]


def is_loaded(name: str) -> bool:
    """Return whether this process has loaded the library with this path or name. Asking never loads it."""
    if sys.platform == "win32":
        from . import windows

        return windows.is_loaded(name)
    import ctypes

    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _architecture(header: bytes) -> str:
    """Describe the architecture. Byte 4 of the header gives the word size, and byte 5 the byte order."""
    machine = int.from_bytes(header[18:20], "little" if header[5] == 1 else "big")
    return f"{_MACHINES.get(machine, f'machine type {machine}')} ({32 * header[4]}-bit ELF)"


def _architecture_fault(header: bytes) -> str | None:
    """Return a message if the header is for another architecture than this Python's."""
    ours = head(sys.executable, _HEADER_BYTES)
    if len(header) == _HEADER_BYTES and ours[:4] == header[:4] and _architecture(header) != _architecture(ours):
        return f"it is for another architecture, {_architecture(header)}, and this is {_architecture(ours)}"
    return None


def _is_for_another_use(path: str) -> bool:
    """Return whether the file is a linker script or is for another architecture. The system's loader skips both."""
    header = head(path, _HEADER_BYTES)
    return header.startswith((b"/*", b"INPUT", b"GROUP")) or bool(_architecture_fault(header))


def elf_fault(path: str) -> str | None:
    """Return why a Linux library cannot be loaded, or None. Loading a truncated one to find out would raise SIGBUS."""
    if os.path.exists(path) and not os.path.isfile(path):  # Opening a FIFO would wait for ever.
        return "it is not a plain file"
    try:
        with open(path, "rb") as file:
            header, size = file.read(_HEADER_BYTES), os.fstat(file.fileno()).st_size
    except OSError as error:
        return f"it cannot be read: {error.strerror}"
    if not b"\x7fELF".startswith(header[:4]):
        return "it is not a shared library (no ELF header)"
    if size < _HEADER_BYTES:
        return f"it is truncated, at {size} bytes"
    if header[4] != _CLASS_64_BIT or _architecture_fault(header):
        return _architecture_fault(header)
    table_start, entry_size, count = struct.unpack_from("=Q10xHH", header, 40)
    needed = table_start + entry_size * count  # A linker puts the table of sections at the end of the file.
    return f"it is truncated, at {size} of at least {needed} bytes" if needed > size else None
