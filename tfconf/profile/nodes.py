"""This module turns YAML or Python values into a tree of nodes. Scalars stay text until the schema types them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from .._text import quoted
from .paths import BACKSLASH_FIX, absolute, escaped, working_folder

# These limits are far above what real profiles need. docs/limits.md states them.
_MAX_NESTING = 20
_MAX_NODES = 10_000
_TOO_DEEP = f"nested more than {_MAX_NESTING} deep, or an alias is inside its own anchor; no key needs over four levels"

_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_NULL_TAG = "tag:yaml.org,2002:null"
NULLS = ("", "~", "null", "Null", "NULL")
MISSING_SPACE = "a space is missing after the colon; write KEY: VALUE"
# Pasting from a web page or a file manager leaves these behind, and PyYAML's own error names the wrong place or cause.
_PASTE_MISTAKES = {
    r"^(```)": "a Markdown code fence; remove the lines with ```",
    r"^[ \t]*(//|/\*)": "a comment in JavaScript's style; remove it, or begin it with #",
    r"^[ -]*(?:\w+:)?(\xa0)": "a no-break space; YAML takes only plain spaces here, so replace it",
    r"^[ -]*[A-Za-z_]\w*(:)[^\s/\\][^],\n]*$": MISSING_SPACE,
    r'^[^#\n]*"[A-Za-z]:[^"\n]*(?<!\\)(\\)"[],} \r]*$': f"a backslash before the closing quote; {BACKSLASH_FIX}",
}


class Node(NamedTuple):
    """A node is null, text, a list or a mapping, with its position in the file. A mapping keeps its keys' nodes too."""

    value: str | list[Node] | dict[str, tuple[Node, Node]] | None
    line: int = 1
    column: int = 1
    is_blank: bool = False  # The node is null because nothing was typed.

    @property
    def entries(self) -> dict[str, tuple[Node, Node]]:
        """A mapping's entries. Any other node has none."""
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Node]:
        """A list's items. Any other node stands for a list of one."""
        return self.value if isinstance(self.value, list) else [self]


class Fault(NamedTuple):
    """A fault is a mistake at one node."""

    node: Node
    message: str
    key: str | None = None


class Invalid(Exception):
    """This exception carries a fault after which reading cannot go on."""

    def __init__(self, node: Node, message: str, key: str | None = None) -> None:
        self.fault = Fault(node, message, key)


def missing_space(text: str) -> str | None:
    """Return the complaint about a text such as "intra_op:4", which YAML reads as one word, or None for any other."""
    return MISSING_SPACE if re.match(r"[\w.-]+:[^\s/\\]", text) else None


class _YamlLoader(yaml.BaseLoader):
    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        """Let an anchor be defined again, as YAML does and PyYAML does not."""
        if not self.check_event(yaml.AliasEvent):
            self.anchors.pop(self.peek_event().anchor, None)
        return yaml.BaseLoader.compose_node(self, parent, index)

    def scan_to_next_token(self: Any) -> None:
        """Also skip tabs inside brackets and at a line's end. PyYAML refuses them, but they are not indentation."""
        while True:
            yaml.BaseLoader.scan_to_next_token(self)
            blanks = 0
            while self.peek(blanks) in " \t":
                blanks += 1
            if not blanks or not (self.flow_level or self.peek(blanks) in "#\r\n\0"):
                return
            self.forward(blanks)


_YamlLoader.add_implicit_resolver(_NULL_TAG, re.compile(rf"({'|'.join(NULLS)})\Z"), None)


def parse(text: bytes | str, faults: list[Fault]) -> Node:
    """Return the text's only YAML document. Add a fault to `faults` if reading can go on, and otherwise raise."""
    try:
        documents = [one for one in yaml.compose_all(text, Loader=_YamlLoader) if one.tag != _NULL_TAG]
    except RecursionError:
        raise Invalid(Node(None), _TOO_DEEP) from None
    except yaml.reader.ReaderError as error:
        raise _encoding_error(text, error) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error) from None
    except (ValueError, OverflowError) as error:  # PyYAML raises these for escapes such as "\UFFFFFFFF".
        raise Invalid(Node(None), f"not valid YAML: {error}; check the backslash escapes") from None
    if documents[1:]:
        raise Invalid(_node_at(documents[1].start_mark), "a second YAML document starts here; keep one per file")
    return _Converter(faults).node(documents[0], 0, "") if documents else Node(None)


def _node_at(mark: Any) -> Node:
    return Node(None, mark.line + 1, mark.column + 1)


def _encoding_error(text: bytes | str, error: yaml.reader.ReaderError) -> Invalid:
    before = text[: error.position]
    lines = before.split(b"\n") if isinstance(before, bytes) else before.split("\n")
    cause = "a control character" if error.encoding == "unicode" else f"bytes that are not {error.encoding.upper()}"
    return Invalid(Node(None, len(lines), len(lines[-1]) + 1), f"{cause}; save the file as plain UTF-8 text")


def _syntax_error(error: yaml.MarkedYAMLError) -> Invalid:
    place, problem = _node_at(error.problem_mark), error.problem or ""
    if "'\\t'" in problem:
        return Invalid(place, "a tab; YAML takes only spaces here, so replace it")
    if "escape" in problem:
        return Invalid(place, f"not valid YAML: {problem}; {BACKSLASH_FIX}")
    if "character '%'" in problem:
        return Invalid(place, "a value cannot start with %; write a variable as ${NAME}, or put the value in quotes")
    text = getattr(error.problem_mark, "buffer", None) or ""
    for pattern, complaint in _PASTE_MISTAKES.items():
        if found := re.search(pattern, text, re.MULTILINE):
            lines = text[: found.start(1)].split("\n")
            return Invalid(Node(None, len(lines), len(lines[-1]) + 1), complaint)
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return Invalid(place, f"not valid YAML: {problem}{context}; check the indentation, colons and quotes")


def _check_limits(place: Node, depth: int, count: int) -> None:
    if depth > _MAX_NESTING:
        raise Invalid(place, _TOO_DEEP)
    if count > _MAX_NODES:
        raise Invalid(place, f"more than {_MAX_NODES} values once aliases are expanded; write fewer")


class _Converter:
    """This class makes our nodes from PyYAML's. An alias counts towards the limits each time that it is used."""

    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults
        self.counts = itertools.count(1)

    def node(self, source: Any, depth: int, path: str) -> Node:
        place = _node_at(source.start_mark)
        _check_limits(place, depth, next(self.counts))
        if source.tag not in _STANDARD_TAGS:
            tag = source.tag.replace("tag:yaml.org,2002:", "!!")
            raise Invalid(place, f"the tag {tag} is not allowed; write only plain values")
        if isinstance(source, yaml.MappingNode):
            return place._replace(value=self._mapping(source, depth + 1, path))
        if isinstance(source, yaml.SequenceNode):
            return place._replace(value=[self.node(item, depth + 1, path) for item in source.value])
        if source.tag == _NULL_TAG:
            return place._replace(is_blank=not source.value)
        # JSON spells a character beyond U+FFFF as two escapes, which PyYAML leaves apart.
        return place._replace(value=source.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))

    def _mapping(self, source: Any, depth: int, path: str) -> dict[str, tuple[Node, Node]]:
        own: dict[str, tuple[Node, Node]] = {}
        for key_source, value_source in source.value:
            key = self.node(key_source, depth, path)
            if not isinstance(key.value, str):
                raise Invalid(key, "a key must be a name; put a value that starts with { or [ in quotes")
            dotted = f"{path}.{key.value}" if path else key.value
            value = self.node(value_source, depth, dotted)
            if value.is_blank and re.match(r"[\w.-]+:", key.value):  # YAML reads {a:1} as the key "a:1" with no value.
                self.faults.append(Fault(key, MISSING_SPACE, dotted.partition(":")[0]))
                name, _, text = key.value.partition(":")
                own.setdefault(name, (key._replace(value=name), key._replace(value=text)))
            elif key.value in own:
                first = own[key.value][0].line
                self.faults.append(Fault(key, f"repeated key, first on line {first}; keep one of them", dotted))
            else:
                own[key.value] = key, value
        if "<<" not in own:
            return own
        key, merged = own.pop("<<")
        for mapping in merged.items:
            if not isinstance(mapping.value, dict):
                raise Invalid(key, "<< merges mappings only; point it at an anchored mapping")
            own = mapping.value | own
        return own


def from_python(root: object) -> Node:
    """Convert Python values to the nodes that the same profile would give in YAML."""
    counts = itertools.count(1)

    def convert(value: object, depth: int) -> Node:
        _check_limits(Node(None), depth, next(counts))
        if isinstance(value, Mapping):
            return Node({str(key): (Node(str(key)), convert(item, depth + 1)) for key, item in value.items()})
        if isinstance(value, list | tuple | range):
            return Node([convert(item, depth + 1) for item in value])
        if isinstance(value, bool):
            return Node(str(value).lower())
        if isinstance(value, os.PathLike):
            return Node(escaped(absolute(value, working_folder())))
        if value is None or isinstance(value, str) or hasattr(value, "__float__"):
            return Node(None if value is None else str(value))
        raise Invalid(Node(None), f"{quoted(repr(value))} is not text, a number, a list or a mapping; convert it")

    return convert(root, 0)
