"""Decides whether a result is correct. docs/oracle.md describes the rules."""
