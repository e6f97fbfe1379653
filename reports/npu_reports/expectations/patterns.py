r"""Patterns over test ids. `*` is any text and `\*` a star; all else, brackets included, stands for itself."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

_WILDCARD = re.compile(r"(?<!\\)\*")
_HEAD = 4  # a fragment is looked up by its first characters


def escape(test_id: str) -> str:
    return test_id.replace("*", r"\*")


def pieces_of(pattern: str) -> list[str]:
    """The literal text between the wildcards. An exact id is one piece."""
    return [piece.replace(r"\*", "*") for piece in _WILDCARD.split(pattern)]


def fits(pieces: list[str], text: str) -> bool:
    if len(pieces) == 1:
        return text == pieces[0]
    position, end = len(pieces[0]), len(text) - len(pieces[-1])
    if position > end or not text.startswith(pieces[0]) or not text.endswith(pieces[-1]):
        return False
    for piece in pieces[1:-1]:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True


class PatternIndex:
    """Finds the patterns that fit an id without trying them all.

    Ids split into words at `::`, `/` and brackets. Each pattern is indexed by its rarest word, or by its rarest
    fragment of a word where a wildcard cuts it. Only the patterns indexed by some part of an id are tried on it.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: dict[str, tuple[int, ...]] = {}
        self._wild: dict[int, list[str]] = {}
        for number, pattern in enumerate(patterns):
            pieces = pieces_of(pattern)
            if len(pieces) == 1:
                self._exact[pieces[0]] = (number, *self._exact.get(pieces[0], ()))
            else:
                self._wild[number] = pieces

        self._by_word: dict[str, list[int]] = defaultdict(list)
        self._by_fragment: dict[str, list[int]] = defaultdict(list)
        self._fragment_lengths: dict[str, set[int]] = defaultdict(set)
        self._candidates = functools.cache(self._indexed_by)
        keys = {number: _keys(pieces) for number, pieces in self._wild.items()}
        uses = Counter(key for own in keys.values() for key in own)
        self._unindexed = tuple(number for number, own in keys.items() if not own)
        for number, own in keys.items():
            if not own:
                continue
            text, whole = min(own, key=uses.__getitem__)
            if whole:
                self._by_word[text].append(number)
            else:
                self._by_fragment[text].append(number)
                self._fragment_lengths[text[:_HEAD]].add(len(text))

    def matching(self, test_id: str) -> tuple[int, ...]:
        """The positions of the patterns that fit: exact ids before wildcards, and within each the last first."""
        candidates = list(self._unindexed)
        for word in _words(test_id) if self._wild else ():
            candidates += self._candidates(word)
        wild = {number for number in candidates if fits(self._wild[number], test_id)}
        return (*self._exact.get(test_id, ()), *sorted(wild, reverse=True))

    def _indexed_by(self, word: str) -> list[int]:
        found = list(self._by_word.get(word, ()))
        for start in range(len(word) - _HEAD + 1):
            for length in self._fragment_lengths.get(word[start : start + _HEAD], ()):
                found += self._by_fragment.get(word[start : start + length], ())
        return found


def _words(text: str) -> list[str]:
    return text.replace("]", ":").replace("[", ":").replace("/", ":").split(":")


def _keys(pieces: list[str]) -> list[tuple[str, bool]]:
    """Text that any fitting id must hold, each with whether it is a whole word. The last comes first: it says most."""
    keys = []
    for word in reversed(_words("\0".join(pieces))):
        if "\0" in word:
            keys += [(fragment, False) for fragment in word.split("\0") if len(fragment) >= _HEAD]
        elif word:
            keys.append((word, True))
    return keys
