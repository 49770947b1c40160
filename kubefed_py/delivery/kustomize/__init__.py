"""Building a source's folder with kustomize."""
