"""Parametrizes and selects tests."""
