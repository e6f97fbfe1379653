"""Takes the place of CANN's autofuse package. torch_npu imports it under that top-level name."""
