"""What is installed on an Ascend machine and what is wrong with it. Nothing here imports torch_npu."""
