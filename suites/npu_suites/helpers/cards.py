"""For tests of what only an accelerator has."""

from collections.abc import Callable
from typing import Any

import pytest
import torch

from npu_conformance import Target

# Every way of naming the current card to a function of `torch.npu`.
SPELLINGS: dict[str, Callable[[torch.device], tuple[Any, ...]]] = {
    "omitted": lambda card: (),
    "none": lambda card: (None,),
    "index": lambda card: (card.index,),
    "string": lambda card: (str(card),),
    "device": lambda card: (card,),
    "bare_string": lambda card: (card.type,),
    "bare_device": lambda card: (torch.device(card.type),),
}


def accelerator_module(target: Target) -> Any:
    """`torch.npu` or its counterpart."""
    if target.device_type == "cpu":
        pytest.skip("the host has no cards, streams or memory accounts")
    return target.module
