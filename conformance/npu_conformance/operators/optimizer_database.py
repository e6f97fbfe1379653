"""Makes cases from optim_db, PyTorch's database of optimizers."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_conformance.cases import Case
from npu_conformance.torch_internals.eager import optim_db

_SHAPES = ((5, 7), (1031,), (1,), (2, 3, 4))
_MATRICES = ((5, 7), (33, 9))
_STEPS = 7  # RAdam changes its formula at the sixth


def all_optimizers() -> list["OptimizerForm"]:
    return [
        OptimizerForm(info.optim_cls.__name__, form, info)
        for info in optim_db()
        if not info.only_supports_sparse_grads
        for form in ("single", "foreach", "fused")
        if form == "single" or form in info.supported_impls
    ]


@dataclass(frozen=True)
class OptimizerForm:
    """An optimizer in its single, foreach or fused form. The single form on the CPU is the reference of each."""

    name: str
    form: str
    info: Any = dataclasses.field(repr=False)

    def cases(self, dtype: torch.dtype) -> list[Case]:
        """A few steps with each set of options. The gradients are inputs, so no error of a network enters them."""
        forms = {form: form == self.form for form in ("foreach", "fused") if form in self.info.supported_impls}
        shapes = _MATRICES if self.name == "Muon" else _SHAPES
        cases = []
        for given in self.info.optim_inputs_func(device="cpu", dtype=dtype):
            # Small weights, so that a step is large against their rounding.
            weights = [(torch.randn(shape) / 64).to(dtype) for shape in shapes]
            gradients = [[torch.randn(shape).to(dtype) for shape in shapes] for _ in range(_STEPS)]
            train, single = (
                partial(_train, self.info.optim_cls, {**given.kwargs, **each})
                for each in (forms, dict.fromkeys(forms, False))
            )
            cases.append(Case(given.desc, train, (weights, gradients), reference=single, outputs_on_device=True))
        return cases


def _train(kind: Any, options: dict[str, Any], weights: list[Tensor], gradients: list[list[Tensor]]) -> Any:
    """Changes the weights in place, and returns what the optimizer keeps for each element of them."""
    optimizer = kind(weights, **options)
    for number, step in enumerate(gradients):

        def set_gradients(number: int = number, step: list[Tensor] = step) -> Tensor:
            for weight, gradient in zip(weights, step, strict=True):
                weight.grad = gradient + weight
            if number == 1 and kind is not torch.optim.LBFGS:
                weights[0].grad = None  # so that the weights differ in their count of steps
            return torch.tensor(-float(number))

        optimizer.step(set_gradients)
    optimizer.zero_grad()
    state = optimizer.state[weights[0]] if kind is not torch.optim.LBFGS else {}
    return {name: value for name, value in state.items() if isinstance(value, Tensor) and value.dim()}
