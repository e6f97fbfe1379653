"""The conformance tests that pytest-npu ships. They use only what a user's own test may use."""
