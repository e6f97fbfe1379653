"""The fields and fixed texts of our JUnit files, which the writer and the reader share. They are a stored format."""

from collections.abc import Callable

from npu_reports.outcomes import Outcome

VERSION = 1

# The fields of Result that each test case shows in system-out, with the function that reads each back.
FIELDS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("suite", "operator", "dtype", "backend", "host"), str),
    "cards": lambda text: [int(card) for card in text.split(", ")],
    "kernels": int,
    "fallbacks": lambda text: text.split(", "),
    "used_device": "true".__eq__,
    "observed": Outcome,
    "reason": str,
    "unverified": "true".__eq__,
    "device_seconds": float,
    "warm_up_seconds": float,
    "peak_memory": int,
}
CASE = "case "
NOTE = "note"
ATTACHMENT = "[[ATTACHMENT|"

# Suite properties, beside those of the environment.
SIMULATED = "simulated"
STAND_IN = "stand_in"
SHARD = "shard"
FINISHED = "finished"
FOLDER = "report_folder"
FORMAT = "pytest_npu_format"
CONFIGURATION = "configuration."

# In a failure, an error or a skip.
RUN_PROBLEM = "run-problem"
UNVERIFIED_MARK = "[unverified] "
OBSERVED_AS = " | seen: "
RERUN = "Rerun: "
