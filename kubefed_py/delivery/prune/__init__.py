"""Removing what has left a build, or belongs to a deleted delivery."""
