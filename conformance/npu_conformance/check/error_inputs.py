"""Checks that the device rejects the invalid calls that the CPU rejects."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

from npu_conformance.cases import Case, named_tensors
from npu_conformance.check.classify import Side, classify
from npu_conformance.errors import CaseRaised, CheckFailed, OutsideLimits, case_code, first_line
from npu_conformance.execute.cpu_modes import on_cpu
from npu_conformance.execute.inputs import CPU, Placement, place_arguments
from npu_conformance.targets import Target
from npu_reports.outcomes import Outcome


@dataclass
class BadCall:
    case: Case
    error: type[BaseException]

    def on(self, device: torch.device) -> "BadCall":
        """For a call whose tensors are on the CPU."""
        args, kwargs = place_arguments(self.case, Placement(device))
        return BadCall(dataclasses.replace(self.case, args=args, kwargs=kwargs), self.error)


def check_refused(
    target: Target,
    device: torch.device,
    calls: Sequence[BadCall],
    reported: Collection[Outcome] = (Outcome.WRONG_EAGER, Outcome.ERROR_EAGER),
) -> int:
    """Require the CPU's error from calls whose tensors are on the device. Returns how many calls the CPU rejects.

    A call that is accepted is `wrong-eager`, and another type of error `error-eager`. `reported` selects among these.
    """
    limits = [_limit(call, target) for call in calls]
    if calls and all(limits):
        raise OutsideLimits(str(limits[0]))
    calls = [call for call, limit in zip(calls, limits, strict=True) if not limit and _cpu_refuses(call, device)]
    accepted, wrong_type, gaps = [], [], []
    for call in calls:
        case, wanted = call.case, call.error.__name__
        try:
            with target.raising_gaps():
                case.function(*case.args, **case.kwargs)
                target.synchronize(device)
        except Exception as error:
            if (outcome := classify(error, Side.EAGER, target)) is Outcome.DEVICE_LOST:
                raise CheckFailed(outcome, f"{case.name}: {first_line(error)}") from error
            if outcome is Outcome.SKIPPED:
                gaps.append(str(error))
            elif not isinstance(error, call.error):
                wrong_type.append((f"{case.name}: eager mode raised {first_line(error)}, not {wanted}", case))
        else:
            accepted.append((f"{case.name}: eager mode accepted a call for which the CPU raises {wanted}", case))
    for outcome, problems in ((Outcome.WRONG_EAGER, accepted), (Outcome.ERROR_EAGER, wrong_type)):
        if problems and outcome in reported:
            (summary, case), *others = problems
            raise CheckFailed(outcome, summary, [*case.describe_inputs(), *(f"also {text}" for text, _ in others[:8])])
    if gaps and len(gaps) == len(calls):
        raise OutsideLimits(gaps[0])
    return len(calls)


def _limit(call: BadCall, target: Target) -> str | None:
    tensors = named_tensors(call.case.args, call.case.kwargs).values()
    return next(filter(None, map(target.tensor_limit, tensors)), None)


def _cpu_refuses(call: BadCall, device: torch.device) -> bool:
    if any(tensor.is_meta for tensor in named_tensors(call.case.args, call.case.kwargs).values()):
        return False  # it needs two devices, so the CPU alone cannot repeat it
    args, kwargs = place_arguments(call.case, Placement(CPU))
    try:
        with on_cpu(wide=False, device_type=device.type), case_code():
            call.case.function(*args, **kwargs)
    except CaseRaised as raised:
        return isinstance(raised.__cause__, call.error)
    return False
