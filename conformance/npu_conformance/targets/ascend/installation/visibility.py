"""The rules of ASCEND_RT_VISIBLE_DEVICES. The runtime never rejects a value: it quietly shows fewer cards."""

import re

VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"
_READABLE_PREFIX = re.compile(r"[0-9]+(?:,[0-9]+)*")
_ID_OR_RANGE = re.compile(r"([0-9]+)(?:\s*-\s*([0-9]+))?")


def listed_cards(value: str) -> list[int]:
    """The ids that the runtime reads from `value`. It stops at the first character that it does not expect."""
    prefix = _READABLE_PREFIX.match(value)
    return [int(card) for card in prefix.group().split(",")] if prefix else []


def visible_cards(value: str | None, installed: int) -> list[int]:
    """The cards, out of `installed`, that a process sees with this value. None means that it is not set."""
    if value is None:
        return list(range(installed))
    cards: list[int] = []
    for card in listed_cards(value):
        if cards and card <= cards[-1]:
            return []
        if card >= installed:
            break
        cards.append(card)
    return cards


def visibility_problem(value: str | None, installed: int) -> str | None:
    """What is wrong with a value that hides every card, or drops some that it names, and how to fix it."""
    if value is None or installed == 0:
        return None
    cards = visible_cards(value, installed)
    named = [(int(first), int(last or first)) for first, last in _ID_OR_RANGE.findall(value)]
    wanted = [card for card in range(installed) if any(min(span) <= card <= max(span) for span in named)]
    highest = max((max(span) for span in named), default=-1)
    if cards and cards == wanted and highest < installed:
        return None

    listed = listed_cards(value)
    causes = []
    if not value:
        causes.append("it is empty")
    elif not _READABLE_PREFIX.fullmatch(value.removesuffix(",")):
        causes.append("it takes only digits and single commas (no ranges or spaces), and the rest is ignored")
    if listed != sorted(set(listed)):
        causes.append("the ids must ascend, with no repeats")
    if highest >= installed:
        causes.append(f"there is no card {highest} (the highest id here is {installed - 1})")
    effect = f"shows only {'cards' if len(cards) > 1 else 'card'} {_join(cards)}" if cards else "hides every card"
    remedy = f"Set {VARIABLE}={_join(wanted)}, or unset it." if wanted else "Unset it, or list cards that exist."
    return f"{VARIABLE}={value!r} {effect}: {'; '.join(causes)}. {remedy}"


def _join(cards: list[int]) -> str:
    return ",".join(map(str, cards))
