"""Each function here rewrites a file's text in one of the forms in which people save it."""

import codecs
import json
import re

import yaml


def respelled(pattern, replacement):
    return lambda text: re.sub(pattern, replacement, text, flags=re.MULTILINE)


def through_merge_keys(text):
    return "".join(
        f"{name}:\n  <<: &{name} {json.dumps(body)}\n" if isinstance(body, dict) else f"{name}: {json.dumps(body)}\n"
        for name, body in yaml.safe_load(text).items()
    )


FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "crlf": respelled("\n", "\r\n"),
    "markers": lambda text: f"%YAML 1.1\n---\n{text}...\n",
    "closing-marker": lambda text: f"---\n{text}---\n",
    "blank-lines": lambda text: f"\n\n{text}\n  \n\n",
    "no-last-newline": str.rstrip,
    "comments": respelled("\n", " # é: [\n"),
    "tabs-at-line-ends": respelled("\n", "\t# a\n\t\n"),
    "merge-keys": through_merge_keys,
    "upper-case": respelled(r"^((?:  \w+|extends): )(\S+)", lambda match: match[1] + match[2].upper()),
    "quoted": respelled(r"^(  \w+: )([\w%]+)", r'\1"\2"'),
    "spaced-units": respelled(r"(?<=\d)(GiB|%|m)(?= |$)", r" \1"),
    "yes-and-no": lambda text: text.replace(": true", ": yes").replace(": false", ": off"),
    "empty-sections": lambda text: f"{text}env:\npreload: {{}}\n",
    "four-spaces": respelled("^  ", "    "),
    "json": lambda text: json.dumps(yaml.safe_load(text)),
    "json-with-tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
}
