"""The two kinds of delivery: their specs and their CRDs."""

from kubefed_py.api.crds import column, condition_path, crd_of, schema_of
from kubefed_py.api.federated import READY
from kubefed_py.delivery.helm.models import HelmReleaseSpec
from kubefed_py.delivery.kustomize.models import KustomizationSpec
from kubefed_py.delivery.models import (
    DELIVERIES,
    HELM_RELEASES,
    KUSTOMIZATIONS,
    DeliverySpec,
    DeliveryStatus,
)
from kubefed_py.objects import Json

SPECS: dict[str, type[DeliverySpec]] = {
    KUSTOMIZATIONS.kind: KustomizationSpec,
    HELM_RELEASES.kind: HelmReleaseSpec,
}
SHORT_NAMES = {KUSTOMIZATIONS.kind: "fks", HELM_RELEASES.kind: "fhr"}


def read_spec(obj: Json) -> DeliverySpec:
    """Return the spec of a delivery of either kind. Raises InvalidError."""
    return SPECS[obj["kind"]].read(obj)


def delivery_crds() -> list[Json]:
    status = {**schema_of(DeliveryStatus), "default": {}}
    columns = [
        column("Ready", condition_path(READY, "status")),
        column("Status", condition_path(READY, "message")),
    ]
    return [
        crd_of(
            DELIVERIES[kind],
            {"spec": schema_of(spec), "status": status},
            [SHORT_NAMES[kind]],
            columns,
        )
        for kind, spec in SPECS.items()
    ]
