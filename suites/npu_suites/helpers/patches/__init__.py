"""Probes for the `patches` suite: small programs whose answers two processes must agree on."""
