"""Is a 3% error in a 12-layer bfloat16 Llama caught and located? python benchmarks/model_faults.py [SWEEP]

Each operator of a training step gets the error in turn (`operators`), then each generated kernel (`kernels`).
On the simulator.
"""

import sys
from unittest import mock

from models import Changing, llama, simulator_checker, tokens
from npu_conformance import CheckFailed, CompareCalls
from npu_conformance.calls.stream import CallStream

ERROR = 1.03


def step(checker):
    """The message of the failure, or "" for a pass."""
    try:
        CompareCalls(checker)(llama(12), input_ids=tokens(), labels=tokens())
    except CheckFailed as failure:
        return failure.summary
    return ""


def float_operators(checker):
    names = {}

    def note(call, run):
        returned = run()
        results = call.results(returned).values()
        if not (call.is_view or call.is_uninitialised) and any(x.is_floating_point() and x.any() for x in results):
            names[call.short_name] = None
        return returned

    model, ids = llama(12).to(checker.device), tokens().to(checker.device)
    with CallStream(note):
        model(input_ids=ids, labels=ids).loss.backward()
    return list(names)


def operators():
    checker = simulator_checker()
    print("healthy:", step(checker) or "pass")
    for name in float_operators(checker):
        with Changing({name}, lambda result: result.mul_(ERROR)):
            message = step(checker)
        yield name, f"aten.{name}" in message, message


def kernels():
    checker = simulator_checker("inductor")
    from npu_sim.compiler.launch import Kernel

    launch, launches = Kernel.__call__, []

    def run_with_error_in(number):
        launches.clear()

        def faulty(kernel, *args):
            launch(kernel, *args)
            launches.append(kernel.name)
            for output in (args[at] for at in kernel.written if len(launches) - 1 == number):
                output.data.mul_(ERROR if output.is_floating_point() else 1)

        with mock.patch.object(Kernel, "__call__", faulty):
            return step(checker)

    print("healthy:", run_with_error_in(None) or "pass")
    for number, name in enumerate(list(launches)):
        message = run_with_error_in(number)
        yield name, name in message, message


def main():
    for sweep in (operators, kernels):
        if sweep.__name__ in sys.argv[1:] or not sys.argv[1:]:
            located = []
            for name, is_located, message in sweep():
                located.append(is_located)
                print(f"{name}: {'' if is_located else 'NOT LOCATED: '}{message[:170] or 'pass'}", flush=True)
            print(f"{sweep.__name__}: {sum(located)} of {len(located)} caught and located")


if __name__ == "__main__":
    main()
