"""The wording that the JUnit writer uses and the JUnit reader looks for."""

VERSION = 1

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

# In system-out.
CASE = "case "
FIGURES = {
    "eager error": "eager_error",
    "compiled error": "compiled_error",
    "difference": "difference",
    "bound": "bound",
}
NOTE = "note"
ATTACHMENT = "[[ATTACHMENT|"
