"""The test that a run gains for each backend that its selected tests use."""

from npu_conformance.check.checker import Checker
from npu_conformance.check.preflight import check_backend


def test_preflight(npu_backend: str, npu_checker: Checker) -> None:
    """A pointwise function compiles, gives the right values, and calls a kernel that the backend generated."""
    check_backend(npu_checker)
