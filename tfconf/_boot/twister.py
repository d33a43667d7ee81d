"""Finds out from the state of Python's Mersenne Twister whether a program has seeded it.

Seeding mixes a key into the 624 words of the state, and repeats a key that is shorter. A program's seed makes a short
key, and the system's randomness a full one. Both the mixing and the later steps from block to block can be undone.
"""

from __future__ import annotations

BLOCKS_SEARCHED = 100  # These hold 31,200 calls of random(), and take about a tenth of a second.
_WORDS, _SHIFT, _TOP_BIT, _ALL_BITS = 624, 397, 1 << 31, (1 << 32) - 1
_CHANCE_REPEATS = 4  # A full key of random words has fewer repeats than this.


def is_unused(words: list[int], position: int) -> bool:
    """Return whether nothing has been drawn since the generator was seeded."""
    return position == _WORDS and words[0] == _TOP_BIT


def find_key(words: list[int], blocks: int) -> set[int] | None:
    """Return the distinct words of a short key that led to this state within so many blocks, or None.

    A key of one word is the seed itself.
    """
    unseeded = [19650218]
    for place in range(1, _WORDS):
        unseeded.append((_mixed(unseeded[-1], 1812433253) + place) & _ALL_BITS)
    for _ in range(blocks):
        key = _key_behind(words, unseeded)
        if len(set(key)) <= len(key) - _CHANCE_REPEATS:
            return set(key)
        words = _previous_block(words)
    return None


def _mixed(word: int, factor: int) -> int:
    return (word ^ word >> 30) * factor


def _key_behind(words: list[int], unseeded: list[int]) -> list[int]:
    """Undo the two passes of seeding. The first few words are left out, since each pass comes back to them."""
    first_pass = {i: ((words[i] + i) ^ _mixed(words[i - 1], 1566083941)) & _ALL_BITS for i in range(3, _WORDS)}
    return [(first_pass[i] - (unseeded[i] ^ _mixed(first_pass[i - 1], 1664525))) & _ALL_BITS for i in range(4, _WORDS)]


def _previous_block(words: list[int]) -> list[int]:
    """Undo the step to a new block. Each new word holds the top bit of its old one, and the other bits of the next."""
    words = list(words)

    def untwisted(place: int) -> int:
        twisted = words[place] ^ words[(place + _SHIFT) % _WORDS]
        return (twisted ^ 0x9908B0DF) << 1 | 1 if twisted & _TOP_BIT else twisted << 1

    for place in reversed(range(_WORDS)):
        words[place] = untwisted(place) & _TOP_BIT | untwisted(place - 1) & (_TOP_BIT - 1)
    return words
