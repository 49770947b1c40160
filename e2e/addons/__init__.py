"""Upstream's add-ons, compared with what Helm and kubectl make of them. See docs/testing.md."""
