"""What the files of the `distributed` suite share."""

import pytest
import torch

from npu_suites.helpers.levels import full, standard


def on_cards(count: int, *marks: pytest.MarkDecorator) -> object:
    return pytest.param(count, id=f"{count}cards", marks=[pytest.mark.npu_cards(count), *marks])


@pytest.fixture(scope="module", params=[on_cards(2), on_cards(4, standard), on_cards(3, full), on_cards(8, full)])
def cards(request: pytest.FixtureRequest) -> int:
    """Its scope makes pytest keep the tests of one count together, so that they share a group of ranks."""
    return int(request.param)


def row(rank: int) -> torch.Tensor:
    """Small whole numbers that tell the ranks apart. Their sums are exact in any order, even in uint8."""
    return torch.arange(6.0) + 7 * rank % 23 + 1
