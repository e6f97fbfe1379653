"""Makes cases from module_db, PyTorch's database of modules. Listing modules makes no samples."""

from __future__ import annotations

import copy
import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.rnn import PackedSequence

from npu_conformance.cases import Case, call_module
from npu_conformance.dtypes import dtype_name
from npu_conformance.torch_internals.eager import module_db

# The CPU has no float16 or bfloat16 kernel for these, so PyTorch promises none.
_FLOAT32_AT_LEAST = {"AvgPool3d", "LPPool3d", "LocalResponseNorm", "CTCLoss", "MultiLabelMarginLoss", "MultiMarginLoss"}
# Dynamo cannot make one graph of these on any device. It refuses the first three, and the rest branch on values or
# call what it skips. The layers of the transformers have entries of their own.
_EAGER_ONLY = {"RNN", "GRU", "LSTM", "CTCLoss", "GaussianNLLLoss", "LinearCrossEntropyLoss"}
_EAGER_ONLY |= {"Transformer", "TransformerEncoder"}


@functools.cache
def all_modules() -> list[ModuleKind]:
    kinds = {}
    for info in module_db():
        name = info.name.removeprefix("nn.")
        for mode in ("train", "eval") if info.train_and_eval_differ else ("",):
            kind = ModuleKind(f"{name}.{mode}" if mode else name, info, training=mode == "train")
            kinds[kind.name] = kind
    return list(kinds.values())


@dataclass(frozen=True)
class ModuleKind:
    """A class of modules, in training or in evaluation mode."""

    name: str
    info: Any = dataclasses.field(repr=False)
    training: bool

    def dtypes(self) -> set[str]:
        """module_db lists the narrow floats for few modules, though the CPU computes nearly all in them."""
        listed = set(map(dtype_name, self.info.dtypes))
        narrows = "float32" in listed and self.name not in _FLOAT32_AT_LEAST
        return listed | {"float16", "bfloat16"} if narrows else listed

    @property
    def compiles(self) -> bool:
        return self.name.partition(".")[0] not in _EAGER_ONLY

    def gradient_limit(self, device: torch.device) -> str | None:
        """The documented reason why the gradients cannot be taken on this device."""
        if device.type == "cuda" and not self.training and issubclass(self.info.module_cls, torch.nn.RNNBase):
            return "cuDNN has no backward pass for a recurrent layer in evaluation mode"
        return None

    def traceable_cases(self, dtype: torch.dtype, limit: int, gradients: bool = False) -> list[Case]:
        """With no momentum, a batch norm in training reads its count of batches on the host."""
        cases = self.cases(dtype, limit, gradients)
        return [case for case in cases if not (self.training and getattr(case.args[0], "momentum", 0) is None)]

    def cases(self, dtype: torch.dtype, limit: int | None = None, gradients: bool = False) -> list[Case]:
        """module_db's samples. With a limit, an even spread of them."""
        samples = self.info.module_inputs_func(
            self.info, device="cpu", dtype=dtype, requires_grad=gradients, training=self.training
        )
        numbered = [(number, sample) for number, sample in enumerate(samples) if sample.forward_input]
        if limit is not None and len(numbered) > limit:
            numbered = [numbered[step * len(numbered) // limit] for step in range(limit)]
        return [self._case(number, sample, dtype, gradients) for number, sample in numbered]

    def _case(self, number: int, sample: Any, dtype: torch.dtype, gradients: bool) -> Case:
        # A copy, because samples share their layers and tensors.
        built, given = copy.deepcopy(sample.constructor_input), sample.forward_input
        module = self.info.module_cls(*built.args, **built.kwargs).to(dtype).train(self.training)
        if issubclass(self.info.module_cls, LazyModuleMixin):
            with torch.no_grad():
                module(*given.args, **given.kwargs)
        return Case(
            f"sample {number} {sample.desc}".strip(),
            call_module,
            (module.requires_grad_(gradients), *given.args),
            dict(given.kwargs),
            host_tensors=tuple(each.batch_sizes for each in given.args if isinstance(each, PackedSequence)),
            may_be_random=True,
        )
