"""Tells when a worker should make way for a new one. A process never gets back all that a compile took."""

from __future__ import annotations

import psutil

# Looking seldom keeps a test that merely needs much memory from costing a restart each time.
_TESTS_BETWEEN_LOOKS = 100
_GROWTH_ALLOWED = 1 << 30


class MemoryGrowth:
    def __init__(self) -> None:
        self._tests = 0
        self._at_first_look: int | None = None

    def is_excessive_after_test(self) -> bool:
        self._tests += 1
        if self._tests % _TESTS_BETWEEN_LOOKS:
            return False
        resident = psutil.Process().memory_info().rss
        self._at_first_look = self._at_first_look or resident
        return resident - self._at_first_look > _GROWTH_ALLOWED
