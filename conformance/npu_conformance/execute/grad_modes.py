"""The three states of autograd in which a program can be compiled."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from npu_conformance.errors import unknown_choice

_MODES = {"grad": torch.enable_grad, "no_grad": torch.no_grad, "inference_mode": torch.inference_mode}


def grad_mode(name: str) -> AbstractContextManager[Any]:
    if name not in _MODES:
        raise ValueError(unknown_choice("grad mode", name, list(_MODES)))
    return _MODES[name]()
