"""Kyverno's expression language: `{{ }}` variables, JMESPath, its functions and the operators.

It does no I/O and reads no clock, and all its work is counted against a `Budget`.
"""
