"""The serialization suite fails under planted faults, and shrinks the example that shows one."""

import re

from fault_per_test import Catch, fault_tests


def catch(fault, test, outcome, says):
    return Catch(fault, f"serialization::test_{test}", outcome, says)


ON_HOST = "device is cpu, not npu:0"
SHRUNK = catch("load-legacy-on-host", "copy[pickle-tensor]", "fail", ON_HOST)
CATCHES = [
    SHRUNK,
    catch("load-legacy-on-host", "load[legacy-full-none-buffer-tensor]", "fail", ON_HOST),
    catch("load-legacy-on-host", "load[legacy-full-dict-buffer-tensor]", "fail", ON_HOST),
    catch("load-legacy-on-host", "load[legacy-full-callable-buffer-tensor]", "fail", ON_HOST),
    catch("load-legacy-on-host", "load[legacy-full-string-buffer-module]", "fail", f"weight: {ON_HOST}"),
    catch("load-legacy-on-host", "medium[legacy-full-none-offset-tensor]", "fail", ON_HOST),
    catch("load-legacy-on-host", "remade_tensor[legacy-full-none-buffer-shrunk]", "fail", ON_HOST),
    catch("load-legacy-on-host", "load_onto_another_card[legacy-full-dict-buffer-tensor]", "fail", "not npu:1"),
    catch("load-legacy-on-host", "returns_to_a_card_that_is_not_current[pickle-tensor]", "fail", "not npu:1"),
    catch("load-legacy-on-host", "lazy_view[conj-legacy-full-none-buffer]", "fail", ON_HOST),
    catch("load-legacy-on-host", "a_missing_card_is_a_runtime_error[legacy-full-none-buffer]", "fail", "NOT RAISE"),
    catch("load-legacy-on-host", "load[legacy-full-cpu_string-buffer-tensor]", "pass", ""),  # it asks for the host
    catch("load-requires-grad", "load[zip-weights_only-none-buffer-parameter]", "error-eager", "in-place operation"),
    catch("load-unshares", "load[zip-full-none-buffer-shared]", "fail", "storage first used by is it[1], not it[0]"),
    catch("save-keeps-memory", "memory_is_free_afterwards[zip-weights_only-none-buffer]", "fail", "1048576"),
]

run, test_fault_is_caught = fault_tests(CATCHES)


def test_a_failure_shrinks_to_one_ordinary_element(run):
    example = re.search("example: (.*)", run.results[SHRUNK.name].details)[1]
    assert example == "Dense(shape=(), values=Values(dtype=torch.float32, kind='ordinary', seed=0), order=None)"
