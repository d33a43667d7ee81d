"""Puts tfconf.pth at the root of site-packages, which pyproject.toml cannot express."""

import os

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file("tfconf.pth", os.path.join(root, "tfconf.pth"))


setup(cmdclass={"build_py": BuildWithHook})
