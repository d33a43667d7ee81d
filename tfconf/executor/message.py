"""Writes and reads the hand-off, a variable that tells a child the merged settings and what was changed for them.

Each process makes its own plan from it. Only the same version of tfconf may read it, so its form can change freely.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import __version__
from .._boot import HANDOFF
from .._errors import TfconfError
from .._text import expanded_secrets
from ..host.launchers import Worker
from ..locks.bookings import Room
from ..plan.placement import Lease, Seat, Share
from ..profile.setting import Setting, Settings
from ..profile.variables import LAYER
from ..tf.environment import Changes

VARIABLE = HANDOFF
_MOST_BYTES = 120 * 1024  # Linux refuses to start a program with a variable of over 128 KiB.
_LONGEST_VALUE_TO_UNDO = 8 * 1024


class Handoff(NamedTuple):
    settings: Settings
    inputs: dict[str, str]  # These variables went into `settings`.
    variables: Changes
    cpus: tuple[list[int], list[int]] | None  # These are the affinity masks before and after the change.
    worker: Worker | None
    share: Share  # The worker was given this share.
    within: Share  # The worker's share is a part of this one.
    lease: Lease | None
    modules: dict[str, str]  # These are the paths of tfconf's dependencies.
    done: list[int]  # No descendant repeats the warnings and trials that have these checksums.
    restarted: bool = False
    job: str | None = None  # The job's processes know each other's leases by this token.
    entered_at: str | None = None
    seats: tuple[Seat, ...] = ()
    blas_limit: int | None = None
    host: str | None = None  # The masks, the lease and the shares are those of the host with this name.
    assigned_gpus: tuple[str, ...] = ()
    scripts_mask: str | None = None


def inputs_in(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are layers of a profile."""
    return {n: text for n, text in environ.items() if text and (n.startswith("TFCONF_") or n in LAYER)}


def encode(handoff: Handoff) -> str:
    # A long list, such as PYTHONPATH, is left out: adding to it again changes nothing, so it need not be undone.
    variables = {name: pair for name, pair in handoff.variables.items() if len(pair[0] or "") < _LONGEST_VALUE_TO_UNDO}
    # So is a large cluster's TF_CONFIG, which a worker's children then keep as it is.
    if len(variables.get("TF_CONFIG", (None, None))[1] or "") >= _LONGEST_VALUE_TO_UNDO:
        del variables["TF_CONFIG"]
    fields = handoff._replace(variables=variables)._asdict()
    text = json.dumps({"version": __version__, "secrets": expanded_secrets, **fields}, separators=(",", ":"))
    if len(text) > _MOST_BYTES:
        sizes = f"{len(text) // 1024} KiB, and a variable carries at most {_MOST_BYTES // 1024} KiB"
        raise TfconfError(f"the profile is too large to hand down: it takes {sizes}; shorten its longest values")
    return text


def decode(environ: Mapping[str, str]) -> Handoff | None:
    if not environ.get(VARIABLE):
        return None
    try:
        data = json.loads(environ[VARIABLE])
        if (version := data.pop("version")) != __version__:
            cause = f"tfconf {version} started this process, which has loaded tfconf {__version__}"
            raise TfconfError(f"{cause}; keep PYTHONPATH as tfconf has set it, or install one version in both places")
        expanded_secrets.update(data.pop("secrets"))  # The settings hold them, and their variables may be gone by now.
        return Handoff(**data)._replace(  # JSON has turned each tuple into a list.
            settings={key: Setting(*setting) for key, setting in data["settings"].items()},
            variables={name: (original, written) for name, (original, written) in data["variables"].items()},
            cpus=data["cpus"] and (data["cpus"][0], data["cpus"][1]),
            worker=data["worker"] and Worker(*data["worker"]),
            share=Share(*data["share"]),
            within=Share(*data["within"]),
            lease=data["lease"] and _lease_from(*data["lease"]),
            seats=tuple(Seat(*seat) for seat in data["seats"]),
            assigned_gpus=tuple(data["assigned_gpus"]),
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise TfconfError(f"{VARIABLE} was damaged on its way here; unset it, or pass it on unchanged") from None


def _lease_from(uuids: list[str], launcher: str | None, room: list[Any] | None) -> Lease:
    return Lease(uuids, launcher, Room(*room) if room else None)
