"""How many calls of PyTorch's operator logs replay: python benchmarks/operator_logs.py FILE...

On the simulator, in eager mode. A call with more than --most elements is only made, not run, and is counted apart.
"""

import argparse
from collections import Counter
from pathlib import Path

from models import simulator_checker
from npu_conformance import CheckFailed, OutsideLimits, read_calls, replay_calls
from npu_conformance.recordings.inputs import CannotReplay, described_call

JUDGED, TOO_LARGE = "replayed and judged", "readable, but over the limit of this run"


def outcome(checker, call, most):
    try:
        described_call(call.entry)
        if call.elements > most:
            return TOO_LARGE
        replay_calls(checker, [call])
    except (CannotReplay, OutsideLimits, CheckFailed) as reason:
        return f"{call.operator}: {getattr(reason, 'summary', reason)}"[:200]
    return JUDGED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--most", type=float, default=float("inf"))
    options, checker, total = parser.parse_args(), simulator_checker(), Counter()
    for file in options.files:
        counts = Counter(outcome(checker, call, options.most) for call in read_calls(file))
        print(f"{file.name}: {counts[JUDGED]} of {counts.total() - counts[TOO_LARGE]}", flush=True)
        total += counts
    print(*(f"{count:6} {why}" for why, count in total.most_common()), sep="\n")


if __name__ == "__main__":
    main()
