"""Summaries of results, shared by the terminal and the reports."""
