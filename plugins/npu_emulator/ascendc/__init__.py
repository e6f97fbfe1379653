"""ascendc without CANN: the ASCIR graphs that torch_npu emits are checked, and then interpreted on the CPU."""
