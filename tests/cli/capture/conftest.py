import json
import os
from typing import NamedTuple

import pytest
import yaml

from tfconf.cli.capture import command, recorder, writing
from tfconf.cli.capture.recorder import Notes
from tfconf.host import cpus, installed
from tfconf.profile import loader


class Captured(NamedTuple):
    text: str
    seen: dict

    @property
    def settings(self):
        sections = yaml.safe_load(self.text)
        del sections["version"]
        return {f"{section}.{name}": value for section, keys in sections.items() for name, value in keys.items()}

    @property
    def comments(self):
        """Each item that is left out, and each note, on one line."""
        return [" ".join(item.split("\n\n")[0].replace("#", "").split()) for item in self.text.split("\n# - ")[1:]]

    def comment_on(self, key):
        return " ".join(comment for comment in self.comments if comment.startswith((f"{key}:", f"{key} ")))


@pytest.fixture
def parsed():
    return lambda text: Captured(text, {})


@pytest.fixture(scope="module")
def capture_in_fork(forks, tmp_path_factory):
    """Returns a function that captures a script which runs after a shared import, on a host with two cards."""
    folder = tmp_path_factory.mktemp("notes")
    (folder / recorder.MODULES_FILE).write_text(json.dumps(installed.locate_dependencies({})))
    job = forks(cards="2048,2048", env=command._with_observer({}, str(folder)))
    job.run("")
    of_the_import = set(folder.glob(f"{job.parent.pid}-*.json"))

    def capture(script, code=0):
        for file in set(folder.glob("*.json")) - of_the_import:
            file.unlink()
        seen = job.run(script, code).seen
        seen["driver"] = {event: job.driver_log(event) for event in ("context", "alloc")}
        processes = [Notes(**json.loads(file.read_text())) for file in set(folder.glob("*.json")) - of_the_import]
        text, gaps = writing.of_job(processes, {}, cpus.allowed())
        assert loader.load_alone(job.sh.write("captured.yaml", text), os.environ)[1] == []
        assert gaps == []
        return Captured(text, seen)

    return capture
