"""The passes that a user turns on with an environment variable change no result."""

from typing import Any

import pytest
import torch

from npu_conformance import CheckFailed, Outcome, Target, call_fresh, features, require_inductor, with_root_cause
from npu_suites.helpers.levels import standard
from npu_suites.helpers.rewrites import REWRITES
from npu_suites.helpers.rewrites.inputs import Inputs
from npu_suites.helpers.rewrites.rewrite import Snippet, expanded

pytestmark = [pytest.mark.rewrites, standard]

_SWITCHES = {
    "FUSED_MATMUL_RELU": expanded(
        """
        (x @ w{| + b| + e}).relu()
        torch.addmm(b, x, w{|, beta=2}).relu()
        {torch.add(x @ w, b, alpha=2)|F.linear(t, w.t(), b)}.relu()
        a = x @ w; a.relu(), a
        """
    ),
    "MULTI_SLICE_CONCAT": REWRITES["columns_side_by_side"].as_written,
    "GROUPED_MATMUL_FUSION": REWRITES["products_side_by_side"].as_written,
    "GRAD_MATMUL_TRANSPOSE_OPT": expanded("{(x.t() @ y)|(x.t() @ w)|(x @ y)|(x.t() @ y.t())}.t()"),
}


def differences(switch: str, device: str, arguments: dict[str, Any]) -> dict[str, list[str]]:
    """The inputs are small halves, so float16 holds every result exactly."""
    found: dict[str, list[str]] = {Outcome.WRONG_COMPILED: [], Outcome.ERROR_COMPILED: []}
    for text in (each.text for each in _SWITCHES[switch]):
        case = Snippet(text, Inputs(torch.float16)).case()
        try:
            with torch.no_grad():
                outputs = torch.compile(case.function, **arguments)(*(each.to(device) for each in case.args))
            torch.testing.assert_close(outputs, case.function(*case.args), rtol=0, atol=0, check_device=False)
        except Exception as error:
            outcome = Outcome.WRONG_COMPILED if type(error) is AssertionError else Outcome.ERROR_COMPILED
            found[outcome].append(f"`{text}`: {with_root_cause(error)}")
    return found


@pytest.mark.parametrize("switch", _SWITCHES)
def test_optional_pass(npu_target: Target, npu_device: torch.device, npu_backend: str, switch: str) -> None:
    """torch_npu reads each switch once, so each has a process of its own."""
    features.require(npu_target, features.PACKAGE)
    require_inductor(npu_target, npu_backend)
    if npu_backend not in ("triton", "inductor"):
        pytest.skip("these switches are for the triton backend")
    given = switch, str(npu_device), npu_target.compile_arguments(npu_backend, {"fullgraph": True})
    found = call_fresh(npu_target, differences, *given, environment={f"TORCHINDUCTOR_ENABLE_{switch}": "1"})
    for outcome, problems in found.items():
        if problems:
            raise CheckFailed(Outcome(outcome), problems[0], problems[1:])
