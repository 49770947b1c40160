"""Delivers a folder of a Git repository to the fleet, as Federated* objects on the host.

`controller` decides when a FleetKustomization runs, and `run` lists the steps. `loader` gets the
manifests, through `source`, `kustomize` and `postbuild`. `apply` and `prune` then change the host.
"""
