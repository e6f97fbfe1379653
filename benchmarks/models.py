"""Randomly initialised models for the benchmarks of `npu_compare_calls`. They need transformers."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def llama(layers, dtype=torch.bfloat16, **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 2048, "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(**{**sizes, **settings}, num_hidden_layers=layers)).to(dtype)


def tokens(vocabulary=2048, shape=(2, 16)):
    return torch.randint(vocabulary, shape, generator=torch.Generator().manual_seed(1))
