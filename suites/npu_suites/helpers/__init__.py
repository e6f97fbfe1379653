"""Inputs and parameters for the test files beside this package."""
