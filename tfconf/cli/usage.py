"""The commands and their flags, with the words that --help prints."""

import argparse
from typing import Any

from .._slips import suggestion

ABOUT = "Configures TensorFlow from a YAML profile. A setting is in effect, or you are told why not."
FIRST_STEP = "Start with `tfconf list` or `tfconf doctor`. Each command has its own --help."

# Each command has a summary and an example.
COMMANDS = {
    "apply": (
        "Run COMMAND under a profile. With no COMMAND, start TensorFlow once and report what took effect.",
        "tfconf apply gpu-dev --set memory.limit=4GiB -- python train.py",
    ),
    "validate": (
        "Check profiles, and report every problem with its line. This needs neither TensorFlow nor a GPU.",
        "tfconf validate profiles --host hosts/a100.yaml",
    ),
    "show": ("Print a profile's settings, and where each one comes from.", "tfconf show cpu --set runtime.seed=1"),
    "env": ("Print the variables that a profile sets, as lines for a shell.", 'eval "$(tfconf env cpu)"'),
    "host": ("Print this machine's CPUs, memory and GPUs, as a file for --host.", "tfconf host > hosts/a100.yaml"),
    "list": ("List the profiles that you can give by name.", "tfconf list"),
    "schema": ("Print the JSON Schema of profiles, for an editor.", "tfconf schema > profile.schema.json"),
    "doctor": (
        "Examine this machine and its TensorFlow, and say what would stop a profile from working.",
        "tfconf doctor gpu-prod --python .venv/bin/python",
    ),
    "tune": (
        "Run COMMAND dozens of times, to find its fastest settings. What the runs write is thrown away.",
        "tfconf tune --output fast.yaml -- python train.py",
    ),
    "capture": (
        "Run COMMAND once, and turn the TensorFlow settings that it makes into a profile.",
        "tfconf capture --stop-early --output profile.yaml -- python train.py",
    ),
    "status": ("Show who holds each GPU, and who waits for one.", "tfconf status"),
}
# argparse cannot show the COMMAND after --.
USAGES_WITH_A_JOB = {
    "apply": "%(prog)s [PROFILE] [--set KEY=VALUE]... [--strict] [--dry-run [--host FILE]] [--json] [-- COMMAND...]",
    "tune": "%(prog)s [PROFILE] [--output FILE] [--stop-early | --maximize REGEX | --minimize REGEX]"
    " [--budget DURATION] [--allow numerics|network|writes]... -- COMMAND...",
    "capture": "%(prog)s [--output FILE] [--stop-early [--allow network|writes]...] -- COMMAND...",
}
SCORES = ("--stop-early", "--maximize", "--minimize")  # `tune` takes at most one of these.


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _value(metavar: str, help: str, **options: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **options}


def _values(metavar: str, help: str, **options: Any) -> dict[str, Any]:
    return _value(metavar, f"{help} (may be repeated)", action="append", default=[], **options)


def _choices(choices: list[str], help: str) -> dict[str, Any]:
    def checked(word: str) -> str:
        if word not in choices:
            raise argparse.ArgumentTypeError(f"unknown choice {word!a}; {suggestion(word, choices)}")
        return word

    return _values("|".join(choices), help, type=checked)


_PROFILE = "a name, a path, or several as A,B, where B overrides A (default: TFCONF_PROFILE, or else `default`)"
_STRICT = "fail the job, instead of warning, if a setting is not in effect"
_SCORE = "score each run by a number that the job prints, which is the first group in the last match of REGEX"
_ALLOW_IN_TUNE = (
    "`numerics` also tries XLA and lower precision, which can change results; `network` lets each run use the network; "
    "`writes` lets each run use the network and change your real files"
)
_ALLOW_IN_CAPTURE = (
    "under --stop-early, `network` lets the job use the network; `writes` also lets it change your files"
)

# Each row has the commands that take an argument, its name, and its options for argparse.
FLAGS: list[tuple[str, str, dict[str, Any]]] = [
    ("apply show env doctor tune", "profile", _value("PROFILE", _PROFILE, nargs="?")),
    ("apply show env", "--set", _values("KEY=VALUE", "override one setting, as in threads.intra_op=4")),
    ("apply", "--strict", {"action": "append_const", "dest": "set", "const": "runtime.strict=true", "help": _STRICT}),
    ("apply", "--dry-run", _switch("print what would be done, without doing it")),
    ("apply env", "--host", _value("FILE", "plan for another machine; `tfconf host` makes FILE there")),
    ("validate", "files", _value("FILE", "a profile's name or path, or a folder of profiles", nargs="+")),
    ("validate", "--host", _values("FILE", "also check them for a machine; `tfconf host` makes FILE there")),
    ("doctor", "--python", _value("PATH", "examine this Python or virtual environment (default: tfconf's own)")),
    ("apply validate show env host doctor status", "--json", _switch("print the result as JSON")),
    ("tune", "--output", _value("FILE", "save the fastest settings as a profile (default: only print them)")),
    ("tune", "--stop-early", _switch("end each run once some steps are timed, as happens anyway for a long job")),
    ("tune", "--maximize", _value("REGEX", _SCORE)),
    ("tune", "--minimize", _value("REGEX", "like --maximize, but a lower number is better")),
    ("tune", "--budget", _value("DURATION", "how long the whole search may take (default: 10m)", default="10m")),
    ("tune", "--allow", _choices(["numerics", "network", "writes"], _ALLOW_IN_TUNE)),
    ("capture", "--output", _value("FILE", "save the profile in FILE, which is left alone if the capture fails")),
    ("capture", "--stop-early", _switch("end the job after its first steps, and throw away what it writes")),
    ("capture", "--allow", _choices(["network", "writes"], _ALLOW_IN_CAPTURE)),
]
