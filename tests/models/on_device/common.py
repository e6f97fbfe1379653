import contextlib
import io
import runpy
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from npu_conformance import CheckFailed
from npu_conformance.repro import write_repro


def llama(layers=2, dtype=torch.bfloat16, **settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=layers, **settings)).to(dtype)


def tokens():
    return torch.randint(128, (2, 16))


class Spoiling(TorchDispatchMode):
    """Applies `change(result, number)` to the first result that each call of one operator leaves on the device."""

    def __init__(self, operator, change):
        super().__init__()
        self.operator, self.change, self.calls = operator, change, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        first = next(iter(tree_leaves(args[0] if result is None else result)), None)
        if func.overloadpacket.__name__ == self.operator and not first.is_cpu:
            self.change(first, self.calls)
            self.calls += 1
        return result


def scaled(operator, factor=1.03):
    return Spoiling(operator, lambda result, _: result.mul_(factor))


def one_ulp_off(operator):
    return Spoiling(operator, lambda result, _: result.copy_(result.nextafter(result * 2)))


def failure_of(check, /, *args, **kwargs):
    """Without its traceback, which would hold device memory."""
    with pytest.raises(CheckFailed) as raised:
        check(*args, **kwargs)
    failure = raised.value.with_traceback(None)
    failure.__cause__ = failure.__context__ = None
    return failure


def script_of(failure, checker, folder):
    """The text of the repro script, and a function that runs it in this process and returns its exit status."""
    script, data = write_repro("test", failure.finding, checker.target, checker.device)
    Path(folder, "repro.py").write_text(script.replace(checker.target.import_source, "import torch"))
    Path(folder, "repro.pt").write_bytes(data)

    def run():
        with pytest.raises(SystemExit) as ended, contextlib.redirect_stdout(io.StringIO()):
            runpy.run_path(str(Path(folder, "repro.py")))
        return ended.value.code

    return script, run
