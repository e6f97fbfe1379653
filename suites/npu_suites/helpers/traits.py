"""Reports one trait of the device's arithmetic for all dtypes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pytest
import torch

from npu_conformance import CheckFailed, Outcome, Target, traits

_FINDINGS = {
    "subnormals": "the device flushes subnormal numbers to zero in {dtypes}",
    "cast_rounding": "the device's rounding of casts to {dtypes} is not nearest even, but {value}",
    "overflow": "the device saturates in {dtypes}: an overflow gives the largest finite number",
}


@dataclass
class TraitCheck:
    target: Target
    device: torch.device
    record_property: Callable[[str, str], None]

    def __call__(
        self, name: str, probe: Callable[[torch.device, torch.dtype], traits.Trait], usual: str, dtypes: Sequence[str]
    ) -> None:
        supported = [each for each in dtypes if not self.target.dtype_limit(getattr(torch, each))]
        found = {dtype: probe(self.device, getattr(torch, dtype)) for dtype in supported}
        for dtype, trait in found.items():
            self.record_property(f"npu_trait.{name}.{dtype}", trait.value)
        if not (unusual := {dtype: trait for dtype, trait in found.items() if trait.value != usual}):
            return
        if name == "overflow" and (documented := self.target.nonfinite_limit()):
            pytest.skip(documented)
        value = " or ".join(dict.fromkeys(trait.value for trait in unusual.values()))
        details = [f"{dtype}: seen in {', '.join(trait.operators)}" for dtype, trait in unusual.items()]
        details.append("The other tests allow for this, and their notes say where. List this test to accept it.")
        raise CheckFailed(Outcome.IMPRECISE, _FINDINGS[name].format(dtypes=" and ".join(unusual), value=value), details)
