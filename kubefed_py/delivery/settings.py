"""The controller's flags for delivery."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """What the controller's flags say about delivery."""

    default_service_account: str = "default"
    allows_cross_namespace: bool = False
    kustomize: str = "kustomize"
    helm: str = "helm"
    scratch: Path | None = None
    """Where sources are unpacked, if not in the system's temporary folder."""
