"""The known defects of torch_npu, from the shipped expectations, and the Markdown page that describes them."""

import functools
import textwrap
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from npu_reports.analysis.caveats import SILENT
from npu_reports.expectations.matching import shipped_entries
from npu_reports.expectations.parser import Entry
from npu_reports.outcomes import Outcome
from npu_reports.utils.text import counted

PROGRAM_PREAMBLE = """\
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close

device = "npu"
"""
_INTRODUCTION = """\
# Known defects of torch_npu

<!-- Written by `npu-report defects -o docs/torch-npu-defects.md`. Edit reports/npu_reports/known/ instead. -->

This page lists {total}, of which {silent} give a wrong result with no error: wrong values, dtypes, shapes or strides.
Each has a minimal program, and its cause in the source.

**None has been seen on an Ascend card.** They were found with the released, unmodified wheel on
[pytest-npu's emulator](emulator.md), where the CPU computes the values of CANN's kernels. Where a wrapper passes a
wrong dtype or size to a kernel, a real CANN may raise an error in place of the wrong result.

Paths that start with `op_plugin/` are in Ascend/op-plugin at 517f2e7d, and those that start with `torch_npu/csrc/` in
Ascend/pytorch at 9e73e708a. Other paths are in the `torch_npu` package of the 2.13.0 wheel.

## Running a program

Put these lines before each program. It raises or crashes while its defect is there.

```python
{preamble}```

For a compile backend, set `TORCHINDUCTOR_NPU_BACKEND` to its name, which is `default` for `triton`. If a defect names a
chip, give the emulator such a one, as in `--chip Ascend950PR_9579`. With pytest-npu:

```sh
python -m npu_emulator --backend ascendc -- python program.py                           # one program, with no card
pytest --pyargs npu_suites -m defects --npu-level=full --npu-backend=ascendc,triton      # all of them, on your cards
```
"""
_CONDITIONS_SHOWN = {"torch_npu": "torch_npu", "backend": "Backend", "chip": "Chip", "cann": "CANN"}


@functools.cache
def shipped_defects() -> list[Entry]:
    """The entries that have a program. Further entries of the same defect repeat its reason."""
    return [entry for entry in shipped_entries() if entry.program]


@functools.cache
def listed_tests(backend: str) -> frozenset[str]:
    """The ids and patterns of the shipped entries that name this backend, for every target."""
    entries = [entry for entry in shipped_entries() if any(fnmatchcase(backend, each) for each in entry.backends)]
    return frozenset(test for entry in entries for test in entry.tests)


def defects_page(defects: Sequence[Entry]) -> str:
    silent = sum(map(_is_silent, defects))
    parts = [_INTRODUCTION.format(total=counted(len(defects), "defect"), silent=silent, preamble=PROGRAM_PREAMBLE)]
    for area in dict.fromkeys(map(_area, defects)):
        parts.append(f"## {area}\n")
        ours = sorted((defect for defect in defects if _area(defect) == area), key=_is_silent, reverse=True)
        parts += [part for defect in ours for part in _section(defect)]
    return "\n".join(parts)


def _is_silent(defect: Entry) -> bool:
    return any(outcome in defect.outcomes for outcome in SILENT)


def _area(defect: Entry) -> str:
    backends = [name for name in defect.backends if name != "inductor"]
    if len(backends) == 1:
        return f"`{backends[0]}`"
    is_compiled = backends or defect.outcomes[0] in (Outcome.WRONG_COMPILED, Outcome.ERROR_COMPILED)
    return "`torch.compile` with other or several backends" if is_compiled else "Eager mode"


def _section(defect: Entry) -> Iterator[str]:
    facts = ["**Silent wrong result**" if _is_silent(defect) else f"Outcome: {', '.join(defect.outcomes)}"]
    for key, title in _CONDITIONS_SHOWN.items():
        if key in defect.conditions:
            facts.append(f"{title}: " + ", ".join(f"`{value}`" for value in defect.conditions[key]))
    yield f"### {defect.name}\n"
    yield _paragraph(". ".join(facts) + ".")
    yield _paragraph(defect.reason)
    yield f"```python\n{defect.program}\n```\n"
    yield _paragraph(f"Cause: {defect.cause}")


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False) + "\n"
