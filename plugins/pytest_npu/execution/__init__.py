"""Runs one test in the process that owns the device."""
