"""Decides from each backend's preflight whether the other tests of that backend may run."""

from npu_reports.outcomes import Outcome
from npu_reports.records import Result, Run
from npu_reports.verdict import actual_outcome

# After any other failure, something did compile and run, so the backend's tests can still give information.
_BLOCKING = (Outcome.ERROR_COMPILED, Outcome.NOT_COMPILED, Outcome.CRASH, Outcome.TIMEOUT, Outcome.DEVICE_LOST)


class Preflights:
    def __init__(self, run: Run, missing_tools: dict[str, str]) -> None:
        self._run = run
        self._missing_tools = missing_tools  # by backend, from the survey
        self.ids: dict[str | None, str] = {}  # of each backend's preflight

    def is_pending(self, backend: str | None) -> bool:
        return backend in self.ids and self.ids[backend] not in self._run.results

    def why_blocked(self, backend: str | None) -> str | None:
        result = self._run.results.get(self.ids.get(backend, ""))
        if result and actual_outcome(result) in (*_BLOCKING, Outcome.NOT_RUN):
            return f"the preflight of {backend} failed: {result.message}"
        return None

    def explain(self, result: Result) -> None:
        """Put what the toolchain lacks before the message of a failed preflight."""
        if result.outcome.fails_run and (missing := self._missing_tools.get(result.backend or "")):
            result.message = f"{result.backend} lacks {missing.removesuffix('.')}. {result.message}"
