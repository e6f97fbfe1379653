"""Functions whose results jump, or lose most of their digits in a half type. Each maker returns one with its inputs."""

import torch
import torch.nn.functional as F
from torch import nn


def experts():
    def routed(x, gate, weights):
        return torch.einsum("nd,ndk->nk", x, weights[(x @ gate).argmax(-1)])

    return routed, [torch.randn(256, 32), torch.randn(32, 8), torch.randn(8, 32, 32)]


def two_experts():
    def routed(x, gate, weights):
        share, chosen = (x @ gate).softmax(-1).topk(2)
        return (torch.einsum("nd,nedk->nek", x, weights[chosen]) * share[..., None]).sum(1)

    inputs = [torch.randn(128, 32), torch.randn(32, 8) / 6, torch.randn(8, 32, 16)]
    return routed, [each.requires_grad_() for each in inputs]


def rotary():
    def rotated(x, position, frequency):
        return x * torch.cos(position[:, None] * frequency)

    return rotated, [torch.randn(512, 32), torch.arange(512.0), 10000 ** -torch.linspace(0, 1, 32)]


def threshold():
    def masked(x, weight):
        return F.threshold((x @ weight) * 1.1, 0.5, -2.0), torch.where(x.tanh() * 3 > 1, x, -x)

    return masked, [torch.randn(128, 32), torch.randn(32, 64) / 4]


def quantised():
    def quantise(x):
        scale = x.abs().amax(-1, keepdim=True) / 127
        return (x / scale).round().clamp(-127, 127).to(torch.int8), scale

    return quantise, [torch.randn(256, 1024)]


def _network(layers):
    def call(network, x):
        return network(x)

    return call, [nn.Sequential(*layers), torch.randn(32, 64, requires_grad=True)]


def deep_relu():
    return _network(layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()))


def small_relu():
    return _network([nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 4)])


def transformer():
    return _network(nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0) for _ in range(3))


MAKERS = [experts, two_experts, rotary, threshold, quantised, deep_relu, small_relu, transformer]


def made(maker, dtype):
    function, inputs = maker()
    return function, [
        each.to(dtype) if isinstance(each, nn.Module) else each.detach().to(dtype).requires_grad_(each.requires_grad)
        for each in inputs
    ]
