"""Logs, metrics, and the endpoints that serve metrics and probes."""
