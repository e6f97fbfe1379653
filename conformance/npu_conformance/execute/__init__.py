"""Runs a case once, on one device, and collects its outputs."""
