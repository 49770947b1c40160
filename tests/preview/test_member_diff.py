"""What a member's diff says of a copy that is to go."""

from dataclasses import replace

import pytest

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.features.removals.guard import RemovalLimit
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Key
from kubefed_py.preview.findings import DiffResult, Effect
from kubefed_py.preview.member_diff import MemberDiff
from kubefed_py.preview.scenario import Edits, PlanDiff, offline_snapshot

MAPS = next(kind for kind in DEFAULT_TYPES if kind.target.kind == "ConfigMap")
KEY = Key("shop", "web")
OUR_LABEL = {"f:metadata": {"f:labels": {f"f:{names.MANAGED_LABEL}": {}}}}
COPY = MAPS.target.manifest(
    KEY,
    {
        "uid": "copy",
        "resourceVersion": "1",
        "labels": {names.MANAGED_LABEL: "true"},
        "managedFields": [
            {"manager": names.FIELD_MANAGER, "operation": "Apply", "fieldsV1": OUR_LABEL}
        ],
    },
)
ROLLOUT = {"waves": [{"name": "first", "clusterSelector": {}}]}


class MemberWithCopy:
    """A client for a member that holds COPY and nothing else, and allows its deletion."""

    async def find(self, resource, key):
        return COPY

    async def delete(self, resource, key, **options):
        return None

    async def pages(self, *args, **options):
        yield {"items": []}


def host(**spec):
    status = {"clusters": [{"name": "east"}]}
    obj = MAPS.federated.manifest(KEY, spec={"template": {}, **spec}, status=status)
    objects = {KEY: obj} if spec else {}
    clusters = {"east": {}, "west": {}}
    return replace(
        offline_snapshot(), clusters=clusters, objects={MAPS: objects}, has_rollouts=True
    )


def on(member):
    return {"clusters": [{"name": member}]}


@pytest.mark.parametrize(
    ("spec", "effect", "details"),
    [
        pytest.param({"placement": {"clusters": []}}, Effect.REMOVED, [], id="deselected"),
        pytest.param(
            {"placement": {"clusters": []}, "suspend": True},
            Effect.REMOVED,
            ["waits while spec.suspend is true"],
            id="suspended",
        ),
        pytest.param(
            {"placement": on("west"), "rollout": ROLLOUT},
            Effect.REMOVED,
            [
                "keeps its copy until the one in west is healthy",
                "keeps its copy until the rollout has reached every selected member",
            ],
            id="held back by a rollout",
        ),
        pytest.param(
            {},
            Effect.RELEASED,
            [f"it stays, without {names.MANAGED_LABEL}"],
            id="no federated object",
        ),
    ],
)
async def test_a_copy_that_is_no_longer_wanted(spec, effect, details):
    plans = PlanDiff(host(placement=on("east")), Edits(Manifests(), [MAPS]), host(**spec), {}, ())
    client, result = MemberWithCopy(), DiffResult()
    diff = MemberDiff(client, plans, None, RemovalLimit(), False, "east", client, result)
    await diff.run({MAPS: {KEY}})
    ((finding, members),) = result.findings()
    assert (finding.effect, list(finding.details), members) == (effect, details, ["east"])
