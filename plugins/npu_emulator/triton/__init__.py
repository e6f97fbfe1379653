"""The Triton backends without Ascend's compiler: triton-ascend checks each kernel, and its interpreter runs it."""
