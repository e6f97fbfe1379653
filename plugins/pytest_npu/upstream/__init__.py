"""Upstream mode: PyTorch's own test files run on the target as they are. docs/upstream.md describes it."""
