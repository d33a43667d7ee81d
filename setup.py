"""What pyproject.toml cannot express: tfconf.pth at the root of site-packages, and schemas/ inside the package."""

import os

from setuptools import find_namespace_packages, setup
from setuptools.command.build_py import build_py


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file("tfconf.pth", os.path.join(root, "tfconf.pth"))


setup(
    packages=[*find_namespace_packages(include=["tfconf*"]), "tfconf.schemas"],
    package_dir={"tfconf": "tfconf", "tfconf.schemas": "schemas"},
    cmdclass={"build_py": BuildWithHook},
)
