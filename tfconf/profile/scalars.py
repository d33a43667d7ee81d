"""This module parses numbers, sizes, durations and the like, as people type them.

Each function raises `Mismatch` for text of another kind, and `Refused` for text that is ambiguous or garbled.
The schema has the bounds.
"""

import math
import re
from decimal import Decimal

from .._errors import TfconfError
from .._text import quoted

_NUMBER = r"(?:[0-9]{1,1100}(?:\.[0-9]{0,1100})?|\.[0-9]{1,20})(?:e[+-]?[0-9]{1,3})?"
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_MIB_PER_UNIT = {"k": Decimal(1) / 1024, "m": Decimal(1), "g": Decimal(1024), "t": Decimal(1024**2)}
_SECONDS_PER_UNIT = {
    "ms": Decimal("0.001"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Decimal(3600)),
    **dict.fromkeys(("d", "day", "days"), Decimal(86400)),
}


class Mismatch(Exception):
    """The text is another kind of value, so the caller may try the schema's next alternative."""


class Refused(TfconfError):
    """The text is the right kind of value but cannot be used. The message says why."""


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise Mismatch
    return _BOOLEANS[text.lower()]


def off(text: str) -> bool:
    """Return False for a word that turns a path off. A digit may be a folder's name."""
    if text.isdigit() or boolean(text):
        raise Mismatch
    return False


def _refuse_base_60(text: str) -> None:
    if re.fullmatch(r"[0-9]+(:[0-9]+)+", text):
        raise Refused(f"{quoted(text)} is ambiguous, since YAML may read it in base 60; write one plain value")


def _number(text: str) -> Decimal:
    _refuse_base_60(text)
    if not re.fullmatch(f"[+-]?{_NUMBER}", text, re.IGNORECASE):
        raise Mismatch
    if re.match(r"[+-]?0[0-9]", text):
        raise Refused(f"{quoted(text)} is ambiguous, since YAML may read it as octal; drop the leading zero")
    return Decimal(text)


def integer(text: str) -> int:
    exact = _number(text)
    if exact != int(exact):
        raise Mismatch
    return int(exact)


def number(text: str) -> int | float:
    exact = _number(text)
    if exact == int(exact):
        return int(exact)
    if not math.isfinite(exact):
        raise Mismatch
    return float(exact)


def size(text: str, least_bare: float) -> int | str:
    """Return a size in MiB, or a percentage such as "12.5%". A size below `least_bare` keeps a unit, as in "64MiB"."""
    match = re.fullmatch(rf"({_NUMBER})\s*(%|[kmgt]i?b?)", text.lower())
    if match and match[2] == "%":
        return f"{_number(match[1]).normalize():f}%"
    if match:
        mib = int(_number(match[1]) * _MIB_PER_UNIT[match[2][0]])
        return mib if mib >= least_bare else f"{mib}MiB"
    bare = _number(text)
    if 0 < bare < least_bare:
        share = f" or {(bare * 100).normalize():f}%" if bare <= 1 else ""
        raise Refused(f"a bare number is MiB, and {text} MiB is too little; did you mean {text}GiB{share}?")
    if bare != int(bare):
        raise Refused(f"{text} is not a whole number of MiB; add a unit, as in 1.5GiB")
    return int(bare)


def duration(text: str) -> int | float:
    """Return a duration such as "90" or "1h 30m" in seconds."""
    part = r"([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]+)\s*"
    parts = re.findall(part, text.lower()) if re.fullmatch(f"(?:{part})+", text.lower()) else []
    if parts and all(unit in _SECONDS_PER_UNIT for _, unit in parts):
        seconds = sum((Decimal(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts), Decimal(0))
    else:
        seconds = _number(text)
    if seconds < 0 or not math.isfinite(seconds):
        raise Mismatch
    return int(seconds) if seconds == int(seconds) else float(seconds)


def cpu_range(text: str) -> tuple[int, int]:
    """Return the first and the last CPU of a range such as "0-3"."""
    first, dash, last = text.partition("-")
    low = integer(first.strip())
    high = integer(last.strip()) if dash else low
    if high < low:
        raise Refused(f"the range {text} runs backwards; write the lower CPU first")
    return low, high


def cpus_between(ends: list[int]) -> list[int]:
    """Return the CPUs of some ranges, given the first and the last of each in turn."""
    ranges = (range(low, high + 1) for low, high in zip(ends[::2], ends[1::2], strict=True))
    return sorted(set().union(*ranges))


def gpu(text: str) -> int | str:
    """Return a GPU's index, or its UUID or the beginning of one."""
    if re.fullmatch(r"(GPU|MIG)-[0-9A-Z/-]+", text, re.IGNORECASE | re.ASCII):
        return text[:4].upper() + text[4:].lower().replace("gpu-", "GPU-")
    return integer(text)


def address(text: str) -> str:
    """Return a checked HOST:PORT. It also checks an inherited TF_CONFIG, to which no schema applies."""
    _refuse_base_60(text)
    match = re.fullmatch(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]+\]):([0-9]{1,9})", text)
    if not match:
        raise Mismatch
    if not 0 < int(match[2]) < 65536:
        raise Refused(f"{match[2]} is not a port; give one from 1 to 65535")
    return f"{match[1]}:{int(match[2])}"


def server(text: str) -> str:
    """Return a server's address as grpc://HOST:PORT."""
    return "grpc://" + address(re.sub("(?i)^grpc://", "", text).removesuffix("/"))
