"""Notes how each of the script's calls of `fit`, `evaluate` and `predict` has run, for the report."""

from collections.abc import Callable

TOO_FEW_BATCHES = "it has too few batches to gain"
_MOST_SHOWN = 5


class CallNotes:
    """`warn` is given one message for each obstacle that has cost a long call its gain."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warned: set[str] = set()
        self._obstacles: dict[str, str] = {}
        self.calls_with_a_loop: set[str] = set()

    def note_obstacle(self, call: str, obstacle: str, *, is_costly: bool) -> None:
        """Note why a call, such as "fit at train.py:9", stays at one batch."""
        self._obstacles[call] = obstacle
        if is_costly and obstacle not in self._warned:
            self._warned.add(obstacle)
            self._warn(f"{_sentence(call, obstacle)}; change that for more speed, or unset this key")

    def calls_left_alone(self) -> list[str]:
        noted = list(self._obstacles.items())
        sentences = [_sentence(call, obstacle) for call, obstacle in noted if call not in self.calls_with_a_loop]
        more = [f"and so are {len(sentences) - _MOST_SHOWN} more calls"] if sentences[_MOST_SHOWN:] else []
        return sentences[:_MOST_SHOWN] + more


def _sentence(call: str, obstacle: str) -> str:
    return f"{call} is left as it is, since {obstacle}"
