"""Made-up results, shaped like those of the ops suite, for the benchmarks of the reports."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator

from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures, Result, Run, RunInfo

DTYPES = {"float32": 1e-6, "float16": 2e-3, "bfloat16": 2e-2, "int64": 0, "int32": 0, "int8": 0, "uint8": 0, "bool": 0}
FUNCTIONS = ("eager", "eager_gradients", "eager_strides", "compiled", "compiled_gradients")
ENVIRONMENT = {"target": "sim", "chip": "made-up", "torch": "2.13.0", "torch_npu": "none", "cann": "none"}
ENVIRONMENT |= {"backend": "ascendc", "level": "standard", "seed": "0", "precision": "default"}
TRACEBACK = '  File "npu_suites/test_ops.py", line 80, in test_compiled\n    npu_compare(operator, *inputs)\n' * 30


def identities(count: int) -> Iterator[tuple[str, str, str, str | None]]:
    """Id, operator, dtype and backend."""
    combinations = (
        (f"nn.functional.op{number}", dtype, function)
        for number in itertools.count()
        for dtype in DTYPES
        for function in FUNCTIONS
    )
    for operator, dtype, function in itertools.islice(combinations, count):
        backend = "ascendc" if function.startswith("compiled") else None
        parameters = "-".join(filter(None, (operator, dtype, backend)))
        yield f"npu_suites/test_ops.py::test_{function}[{parameters}]", operator, dtype, backend


def made_up_run(count: int, *, cases: int, failing: float, shard: tuple[int, int] | None = None) -> Run:
    generator = random.Random(0)
    run = Run(RunInfo(ENVIRONMENT, stand_in="made-up figures", shard=shard, host="bench"), finished=True)
    index, total = shard or (1, 1)
    for test, operator, dtype, backend in itertools.islice(identities(count), index - 1, None, total):
        result = Result(test, Outcome.PASS, generator.random(), suite="ops", operator=operator, dtype=dtype)
        result.backend, result.kernels = backend, generator.randrange(4) if backend else None
        result.host, result.cards = "bench", [generator.randrange(8)]
        result.rerun = f"pytest --pyargs '{test.replace('/test_ops.py', '.test_ops')}' --npu-backend=ascendc"
        for number in range(cases):
            bound = DTYPES[dtype] * 10 ** generator.uniform(-1, 2)
            eager, compiled = (bound * 10 ** generator.uniform(-3, -0.25) for _ in range(2))
            figures = (compiled, abs(compiled - eager)) if backend else (None, None)
            result.cases.append(CaseFigures(f"sample {number}", eager, *figures, bound, result.kernels))
        if generator.random() < failing:
            case = result.cases[0]
            error = (case.bound or 1) * generator.uniform(2, 500)
            result.outcome = Outcome.WRONG_COMPILED if backend else Outcome.WRONG_EAGER
            setattr(case, "compiled_error" if backend else "eager_error", error)
            result.message = f"{operator} is off by {error:.3g} at [3, 17], where {case.bound:.3g} is allowed"
            result.details = TRACEBACK + result.message
        run.results[test] = result
    run.selected = list(run.results)
    return run
