"""Helpers of the `api` suite."""
