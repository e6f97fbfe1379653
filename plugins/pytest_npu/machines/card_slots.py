"""Which cards of one machine have room for a worker."""

from collections import Counter
from collections.abc import Sequence

_PROBES_BEFORE_RETIRING = 3


class CardSlots:
    """Counts the workers on each card, and retires a card that fails its probe several times in a row.

    Two workers of several cards never share one, because each may run ranks, and a card's ports serve one group.
    """

    def __init__(self, per_card: int) -> None:
        self.per_card = per_card
        self.retired: set[int] = set()
        self._taken: Counter[int] = Counter()
        self._in_groups: set[int] = set()  # the cards of the workers that have several
        self._failed_probes: Counter[int] = Counter()
        self._just_released: list[int] = []

    def find(self, among: Sequence[int], count: int) -> list[int] | None:
        """`count` cards that have room. Those just released come first, so that a replacement gets the same card."""
        free = [card for card in among if card not in self.retired and self._taken[card] < self.per_card]
        free = [card for card in free if count == 1 or card not in self._in_groups]
        free.sort(key=lambda card: (card not in self._just_released, self._taken[card]))
        return sorted(free[:count]) if len(free) >= count else None

    def take(self, cards: Sequence[int]) -> None:
        self._taken.update(cards)
        self._in_groups.update(cards if len(cards) > 1 else ())
        self._just_released = [card for card in self._just_released if card not in cards]

    def release(self, cards: Sequence[int]) -> None:
        self._taken.subtract(cards)
        self._in_groups.difference_update(cards if len(cards) > 1 else ())
        self._just_released = list(cards)

    def passed_probe(self, card: int) -> None:
        self._failed_probes[card] = 0

    def failed_probe(self, card: int) -> bool:
        """Whether this failure retires the card."""
        self._failed_probes[card] += 1
        if self._failed_probes[card] < _PROBES_BEFORE_RETIRING or card in self.retired:
            return False
        self.retired.add(card)
        return True
