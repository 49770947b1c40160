"""Fetching a source, and reading its files safely."""
