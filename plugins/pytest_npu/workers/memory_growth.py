"""Decides when a worker uses too much host memory. A process never frees all the memory of a compile."""

import psutil

# With frequent checks, every test that needs much memory would cause a restart.
_TESTS_BETWEEN_CHECKS = 100
_GROWTH_ALLOWED = 1 << 30


class MemoryGrowth:
    def __init__(self) -> None:
        self._tests = 0
        self._at_first_check: int | None = None

    def is_excessive_after_test(self) -> bool:
        self._tests += 1
        if self._tests % _TESTS_BETWEEN_CHECKS:
            return False
        resident = psutil.Process().memory_info().rss
        self._at_first_check = self._at_first_check or resident
        return resident - self._at_first_check > _GROWTH_ALLOWED
