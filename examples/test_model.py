"""Accept a model on a new CANN or wheel: each operator call is judged alone. Needs transformers."""

import pytest
import torch

from npu_conformance import read_calls, record_calls, replay_calls

transformers = pytest.importorskip("transformers")


@pytest.fixture
def model():
    # Your model goes here, for example from AutoModelForCausalLM.from_pretrained.
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=2)).bfloat16()


@pytest.fixture
def ids():
    return torch.randint(128, (2, 16))


def test_forward_and_backward(npu_compare_calls, model, ids):
    npu_compare_calls(model, input_ids=ids, labels=ids)


def test_generate(npu_compare_calls, model, ids):
    npu_compare_calls(model.eval().generate, ids, max_new_tokens=3)


def test_recording(npu_checker, model, ids, tmp_path):
    with record_calls(tmp_path / "step.jsonl"):  # in any script. Then: pytest --npu-calls=step.jsonl
        model(input_ids=ids, labels=ids).loss.backward()
    replay_calls(npu_checker, read_calls(tmp_path / "step.jsonl"))
