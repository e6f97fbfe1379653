"""Writes the recordings that the `calls` suite ships: python benchmarks/record_models.py

Each model has the widths of a published one, two layers and random weights. It runs on the CPU in bfloat16.
"""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, MixtralConfig

from models import tokens
from npu_conformance import record_calls

FOLDER = Path(__file__).parents[1] / "suites" / "npu_suites" / "recordings"
MODELS = {
    # Llama 2 7B
    "dense": LlamaConfig(vocab_size=32000, hidden_size=4096, intermediate_size=11008, num_attention_heads=32),
    # Granite 3.0 1B-A400M, in the layers of Mixtral
    "experts": MixtralConfig(
        vocab_size=49155,
        hidden_size=1024,
        intermediate_size=512,
        num_attention_heads=16,
        num_key_value_heads=8,
        num_local_experts=32,
        num_experts_per_tok=8,
    ),
}


def main():
    FOLDER.mkdir(exist_ok=True)
    for name, config in MODELS.items():
        torch.manual_seed(0)
        config.num_hidden_layers = 2
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        ids, prompts = tokens(config.vocab_size, (1, 512)), tokens(config.vocab_size, (4, 77))
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        with record_calls(FOLDER / f"{name}_training.jsonl"):
            model(ids, labels=ids).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
        del optimizer
        padding = torch.arange(77) >= torch.tensor([0, 5, 30, 64])[:, None]
        with record_calls(FOLDER / f"{name}_decoding.jsonl"):
            model.eval().generate(prompts, attention_mask=padding.long(), max_new_tokens=2, do_sample=True, top_p=0.9)


if __name__ == "__main__":
    main()
