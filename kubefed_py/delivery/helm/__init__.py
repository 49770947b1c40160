"""Rendering a Helm chart for each member."""
