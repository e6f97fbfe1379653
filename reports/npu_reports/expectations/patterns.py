r"""Patterns over test ids. `*` is any text and `\*` a star; all else, brackets included, stands for itself."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

_WILDCARD = re.compile(r"(?<!\\)\*")
_HEAD = 4  # a fragment is looked up by its first characters


def escape(test_id: str) -> str:
    return test_id.replace("*", r"\*")


def pieces_of(pattern: str) -> list[str]:
    """The literal text between the wildcards. An exact id is one piece."""
    if "\\" not in pattern:
        return pattern.split("*")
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

    Ids split into words at `::`, `/` and brackets. Each pattern is filed under its rarest word, or under its rarest
    fragment of a word where a wildcard cuts it. Only the patterns filed under some part of an id are tried on it.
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
        self._candidates: dict[str, tuple[int, ...]] = {}
        self._answers: dict[str, tuple[int, ...]] = {}  # a run asks about each test more than once
        keys = {number: _keys(pieces) for number, pieces in self._wild.items()}
        uses = Counter(key for own in keys.values() for key in own)
        self._unfiled = tuple(number for number, own in keys.items() if not own)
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
        exact = self._exact.get(test_id, ())
        if not self._wild:
            return exact
        wild = self._answers.get(test_id)
        if wild is None:
            wild = self._answers[test_id] = self._wild_matching(test_id)
        return exact + wild

    def _wild_matching(self, test_id: str) -> tuple[int, ...]:
        candidates = self._unfiled
        for word in _words(test_id):
            filed = self._candidates.get(word)
            if filed is None:
                filed = self._candidates[word] = self._filed_under(word)
            if filed:
                candidates += filed
        if not candidates:
            return ()
        return tuple(sorted({number for number in candidates if fits(self._wild[number], test_id)}, reverse=True))

    def _filed_under(self, word: str) -> tuple[int, ...]:
        filed = list(self._by_word.get(word, ()))
        if self._by_fragment:
            for start in range(len(word) - _HEAD + 1):
                for length in self._fragment_lengths.get(word[start : start + _HEAD], ()):
                    filed += self._by_fragment.get(word[start : start + length], ())
        return tuple(filed)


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
