"""Each recorded name of torch_npu has a test, or a reason why it has none."""

import re
from pathlib import Path

import npu_suites
from npu_suites.helpers.api import recorded
from npu_suites.helpers.patches import cuda_programs, eager, replaced, saving, settings, tracing, workers
from npu_suites.helpers.patches.processes import probes_in
from npu_suites.test_api_settings import FUNCTIONS
from npu_suites.test_api_typed_classes import KINDS


def test_the_names_that_no_test_uses_are_the_listed_ones():
    suites = Path(npu_suites.__file__).parent
    files = [*suites.rglob("*.py"), *(suites.parents[1] / "conformance").rglob("*.py")]
    words = {word for file in files if file.name != "recorded.py" for word in re.findall(r"\w+", file.read_text())}
    words |= {*FUNCTIONS, *(kind + suffix for kind in KINDS for suffix in ("Tensor", "Storage"))}
    unused = {name for name in recorded.NAMES if name.rpartition(".")[2] not in words}
    assert unused == {name for names in recorded.NOT_CALLED.values() for name in names}


def test_each_replacement_names_a_probe_that_exists():
    assert (
        set(replaced.PROBES.values()) - set(probes_in(cuda_programs, eager, saving, settings, tracing, workers))
        == set()
    )
