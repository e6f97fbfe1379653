"""The subcommands of `npu-report`."""
