"""Calls that PyTorch must refuse. A device that accepts one computes something, and tells nobody."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.errors import CheckFailed, NotEmulated, first_line
from npu_conformance.execute.cpu_modes import on_cpu
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.targets import Target
from npu_reports.outcomes import Outcome


@dataclass
class BadCall:
    case: Case  # with its tensors on the device already
    error: type[BaseException]


def check_refused(target: Target, device: torch.device, calls: Sequence[BadCall]) -> int:
    """Returns how many were checked: those that the CPU refuses too. The type of the error counts, not its words."""
    calls = [call for call in calls if _cpu_refuses(call, device)]
    accepted, misnamed = [], []
    for call in calls:
        case, wanted = call.case, call.error.__name__
        try:
            with target.raising_gaps():
                case.function(*case.args, **case.kwargs)
                target.synchronize(device)
        except NotEmulated:
            continue
        except Exception as error:
            if target.poisons(error):
                raise CheckFailed(Outcome.DEVICE_LOST, f"{case.name}: {first_line(error)}") from error
            if not isinstance(error, call.error):
                misnamed.append((f"{case.name}: eager mode raised {first_line(error)}, not {wanted}", case))
        else:
            accepted.append((f"{case.name}: eager mode accepted a call for which the CPU raises {wanted}", case))
    for outcome, complaints in ((Outcome.WRONG_EAGER, accepted), (Outcome.ERROR_EAGER, misnamed)):
        if complaints:
            (summary, case), *others = complaints
            raise CheckFailed(outcome, summary, [*case.describe_inputs(), *(f"also {text}" for text, _ in others[:8])])
    return len(calls)


def _cpu_refuses(call: BadCall, device: torch.device) -> bool:
    if any(tensor.is_meta for tensor in named_tensors(call.case.args, call.case.kwargs).values()):
        return False  # it is about two devices, and the CPU is one
    args, kwargs = place_arguments(call.case, Placement(CPU))
    try:
        with on_cpu(wide=False, device_type=device.type):
            call.case.function(*args, **kwargs)
    except Exception as error:
        return isinstance(error, call.error)
    return False
