"""Results of a pytest-npu run and the reports made from them. Nothing here imports torch."""
