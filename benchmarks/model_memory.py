"""Time and host memory of checking a model: python benchmarks/model_memory.py distilgpt2 | depth | whole

On the simulator, whose results are moved by 1 ULP as a card's would be. Equal results would need no probe.
"""

import resource
import sys
import time

import torch
from transformers import AutoModelForCausalLM

from models import Changing, llama, simulator_checker, tokens
from npu_conformance import Compare, CompareCalls

INEXACT = {
    "mm",
    "addmm",
    "bmm",
    "tanh",
    "tanh_backward",
    "pow",
    "silu",
    "sum",
    "mean",
    "rsqrt",
    "sqrt",
    "addcdiv_",
    "lerp_",
}
INEXACT |= {"native_layer_norm", "_softmax", "_safe_softmax", "_log_softmax", "_log_softmax_backward_data"}


def like_a_card():
    def move(result):
        part = result.view(-1)[::3] if result.is_contiguous() else result
        part.copy_(part.nextafter(part * 2))

    return Changing(INEXACT, move)


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def measured(check, *args, **kwargs):
    started = time.process_time()
    with like_a_card():
        counts = check(*args, **kwargs)
    return counts, time.process_time() - started


def training_step(model, ids):
    model(input_ids=ids, labels=ids).loss.backward()
    torch.optim.AdamW(model.parameters()).step()


def distilgpt2(checker):
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    counts, seconds = measured(CompareCalls(checker), training_step, model, tokens(50257, (2, 64)))
    print(*counts.describe(), f"{seconds:.0f} CPU s, peak {peak() / 2**30:.2f} GiB", sep="\n")


def depth(checker):
    measured(CompareCalls(checker), llama(1), input_ids=tokens())  # imports
    for layers in (12, 120):
        model = llama(layers)
        counts, seconds = measured(CompareCalls(checker), model, input_ids=tokens(), labels=tokens())
        model, ids = model.to(checker.device), tokens().to(checker.device)
        _, alone = measured(lambda model=model, ids=ids: model(input_ids=ids, labels=ids).loss.backward())
        print(f"{layers} layers: {counts.describe()[0]}. {seconds:.1f} CPU s, and {alone:.1f} without checking")


def whole(checker):
    model, ids = llama(8, torch.float32).eval(), tokens(shape=(1, 8))
    model(ids, labels=ids).loss.backward()
    model.zero_grad()
    before = peak()
    measured(Compare(checker), model, input_ids=ids, labels=ids, use_cache=False)
    print(f"{model.num_parameters():,} parameters, {(peak() - before) / model.num_parameters():.0f} bytes each")


if __name__ == "__main__":
    {each.__name__: each for each in (distilgpt2, depth, whole)}[sys.argv[1]](simulator_checker())
