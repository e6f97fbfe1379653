"""Probes that run all of op_db on meta tensors and on fake CPU tensors, for which torch_npu registers kernels too."""

from collections.abc import Callable
from typing import Any

import torch

from npu_conformance import Case, map_leaves, replacements
from npu_conformance.operators import all_operators
from npu_suites.helpers.patches.answers import attempt

_SAMPLES = 2


def _on_every_operator(call: Callable[[Case], Any]) -> dict[str, Any]:
    answers = {}
    for operator in all_operators():
        if "float32" in operator.dtypes():
            torch.manual_seed(0)
            answers[operator.name] = [attempt(call, case) for case in operator.cases(torch.float32, _SAMPLES)]
    return answers


def _call(case: Case, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    args, kwargs = map_leaves(lambda x: convert(x) if isinstance(x, torch.Tensor) else x, (case.args, case.kwargs))
    return map_leaves(_without_values, case.function(*args, **kwargs))


def _without_values(leaf: Any) -> Any:
    """A factory function gives a real tensor, which may be uninitialised."""
    is_real = type(leaf) is torch.Tensor and leaf.layout == torch.strided
    return leaf.to("meta") if is_real else leaf


def meta_tensors() -> Any:
    return _on_every_operator(lambda case: _call(case, lambda x: x.to("meta")))


def fake_tensors() -> Any:
    def call(case: Case) -> Any:
        with replacements.fake_mode() as mode:
            return _call(case, mode.from_tensor)

    return _on_every_operator(call)
