"""What the benchmarks of real models share: a Llama with random weights, and a check on the simulator."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import LlamaConfig, LlamaForCausalLM

from npu_conformance import Checker, make_target


def llama(layers, dtype=torch.bfloat16):
    torch.manual_seed(0)
    sizes = {"vocab_size": 2048, "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=layers)).to(dtype)


def tokens(vocabulary=2048, shape=(2, 16)):
    return torch.randint(vocabulary, shape, generator=torch.Generator().manual_seed(1))


def simulator_checker(backend=None):
    target = make_target("sim", {"cards": 1})
    target.prepare(print)
    target.activate()
    return Checker(target, target.devices()[0], backend)


class Changing(TorchDispatchMode):
    """Applies `change` to the float results that these operators leave on the device."""

    def __init__(self, operators, change):
        super().__init__()
        self.operators, self.change = operators, change

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in self.operators:
            for each in tree_leaves(result):
                if torch.is_tensor(each) and each.is_floating_point() and not each.is_cpu:
                    self.change(each)
        return result
