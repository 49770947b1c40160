"""Flux's `postBuild`: substituting variables in what was built."""
