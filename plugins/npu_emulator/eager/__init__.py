"""Eager operators: torch_npu's own wrappers run, and the CPU supplies the values of their kernels."""
