"""Whether a device still computes."""

import itertools
from collections.abc import Sequence

import torch

from npu_conformance.errors import first_line
from npu_conformance.targets.base import Target

_turns = itertools.count()


def probe(target: Target, devices: Sequence[torch.device]) -> dict[int, str]:
    """What is wrong, by position in `devices`. Empty if all devices work.

    A poisoned torch_npu raises once and then drops operators in silence, so only a computed value proves health.
    The value changes with each probe, since a dropped operator's output may hold the last probe's answer.
    """
    faults = {}
    for position, device in enumerate(devices):
        start = next(_turns) % 10_000
        given = [float(start + step) for step in range(4)]
        try:
            target.synchronize(device)
            values = torch.tensor(given, dtype=torch.float32, device="cpu").to(device)
            computed = (values + values).cpu().tolist()
        except Exception as error:
            faults[position] = f"the device raised {first_line(error)} {target.advice(error)}".rstrip()
            continue
        if computed != [2 * value for value in given]:
            faults[position] = f"the device no longer computes: {given} added to itself gave {computed}"
    return faults
