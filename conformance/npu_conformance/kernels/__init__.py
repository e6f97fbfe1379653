"""For the authors of kernels: checks one operator on every input family that can be made from an example call."""
