"""The core runs with no feature. `make test-core` runs more of its tests that way."""

from e2e.harness import features
from e2e.harness.federated import on
from e2e.harness.life_cycle import Case, live_and_die
from e2e.harness.templates import data
from kubefed_py.objects import Key


async def test_copies_come_change_and_go_with_every_feature_left_out(fleet, namespace, monkeypatch):
    member = fleet.members[0]
    try:
        with monkeypatch.context() as patch:
            patch.setenv(features.VARIABLE, ",".join(features.ALL))
            await fleet.controller.restart()
        case = Case(data(colour="red"), "data/colour")
        await live_and_die(fleet, "ConfigMap", Key(namespace, "life"), case)

        # Each of these would be held back by a feature.
        held = await fleet.create(
            "ConfigMap",
            Key(namespace, "held"),
            template=data(colour="red"),
            placement=on(member),
            dependsOn=[{"kind": "FederatedConfigMap", "name": "missing"}],
            rollout={"waves": [{"name": "all", "clusterSelector": {}, "approval": "Manual"}]},
        )
        await held.propagated(member)
        await held.edit(placement={"clusters": [{"name": "misspelt"}]})
        await member.lacks(*held.copy)
    finally:
        await fleet.controller.restart()
