"""Views of a host, for the dashboard to show."""

from datetime import UTC, datetime

from e2e.harness.federated import KINDS
from e2e.harness.simulated import HEALTHY, application, member
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.dashboard.fleet import FleetState
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.objects import Key
from kubefed_py.problems.view import HostOverview, trimmed

NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)
_RESOURCES = (CLUSTERS, ROLLOUTS, KUSTOMIZATIONS, *(kind.federated for kind in KINDS.values()))


def view_of(*objects, **fields):
    resources = {each.kind: each for each in _RESOURCES}
    for obj in objects:
        obj["metadata"] = {"uid": "1", "resourceVersion": "1", "generation": 1, **obj["metadata"]}
    stored = {(resources[obj["kind"]], Key.of(obj)): trimmed(obj) for obj in objects}
    return HostOverview(stored, **{"now": NOW, "types": list(KINDS.values()), **fields})


def fleet_of(*objects, lost="", **fields):
    view = view_of(*objects, **fields)
    return FleetState(view, "host").updated(view, lost)


def healthy(members, namespaces, each):
    """Members `m000`..., and applications `ns00/app00`... that are healthy in all of them."""
    names = [f"m{number:03}" for number in range(members)]
    keys = [Key(f"ns{n:02}", f"app{a:02}") for n in range(namespaces) for a in range(each)]
    return [
        *(member(name, {"half": str(at % 2)}) for at, name in enumerate(names)),
        *(application(key, dict.fromkeys(names, HEALTHY)) for key in keys),
    ]
