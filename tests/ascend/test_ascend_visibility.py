import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_conformance.targets.ascend.installation.visibility import visibility_problem, visible_cards


@pytest.mark.parametrize(
    ("value", "cards"),
    [(None, list(range(8))), ("2,5", [2, 5]), ("7", [7]), ("1,", [1]), ("02", [2])],
)
def test_a_sound_value(value, cards):
    assert visible_cards(value, 8) == cards
    assert visibility_problem(value, 8) is None


@pytest.mark.parametrize(
    ("value", "cards", "cause", "remedy"),
    [
        ("", [], "it is empty", "Unset it"),
        ("all", [], "only digits", "Unset it"),
        ("²", [], "only digits", "Unset it"),
        ("8", [], "no card 8", "Unset it"),
        ("5,2", [], "must ascend", "=2,5,"),
        ("2,2", [], "no repeats", "=2,"),
        (" 1", [], "spaces", "=1,"),
        ("1,3,8", [1, 3], "no card 8", "=1,3,"),
        ("1,9,2", [1], "no card 9", "=1,2,"),
        ("1, 2", [1], "spaces", "=1,2,"),
        ("1,,2", [1], "single commas", "=1,2,"),
        ("0-3", [0], "no ranges", "=0,1,2,3,"),
        ("6-99999999999", [6], "no ranges", "=6,7,"),
    ],
)
def test_a_value_that_loses_cards(value, cards, cause, remedy):
    assert visible_cards(value, 8) == cards
    complaint, _, advice = visibility_problem(value, 8).partition(". ")
    assert ("hides every card" in complaint) == (not cards)
    assert cause in complaint
    assert remedy in advice


def test_the_list_is_not_blamed_on_a_machine_with_no_cards():
    assert visibility_problem("0", 0) is None


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("0123456789,- ", max_size=8), st.integers(1, 16))
def test_every_complaint_has_a_cause_and_a_remedy_that_works(value, installed):
    problem = visibility_problem(value, installed)
    if problem is None:
        assert visible_cards(value, installed)
        return
    assert ": ." not in problem
    if suggestion := re.search(r"Set \w+=([0-9,]+), or", problem):
        assert visibility_problem(suggestion.group(1), installed) is None
