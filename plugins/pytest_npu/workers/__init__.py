"""Connects the scheduler to xdist: the controller's side and the worker's side."""
