"""When a delivery's choice is looked at again, on a paused clock."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import ClusterReason
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.choices import DeliveryChoices
from kubefed_py.objects import Key
from kubefed_py.status.availability import AvailabilityTracker, Cordon
from kubefed_py.status.cluster import Probe
from tests.builders import FLEET, TYPES, delivery, federated
from tests.clock import now, on_paused_clock
from tests.features.choice.test_controller import answering

OWNER = delivery("shop", "app")
KIND = TYPES["Deployment"]
IN_A = Choice(frozenset("a"))
WITH_WEB = {"sameAs": {"kind": "FederatedDeployment", "name": "web"}}
CLAIMING = {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "db"}}]}}


def running_in_a(name, annotations, **spec):
    annotations = {names.MEMBERS_ANNOTATION: "a"} | annotations
    return Address(KIND.federated, Key("shop", name)), federated(
        spec, name=name, annotations=annotations
    )


def delivered(choice, others=(), **clusters):
    """Return the controller and a delivery of one workload in member a, which is being drained."""
    chosen_by = {names.CHOSEN_BY_ANNOTATION: str(OWNER)}
    web_at, web = running_in_a("web", chosen_by, placement={"count": 1}, template={})
    objects = {web_at: ownership.with_choice(web, choice)} | dict(others)
    metadata = {"uid": "u", "resourceVersion": "1"}
    metadata["annotations"] = {names.CHOICE_ANNOTATION: choice.write()} if choice else {}
    stored = OWNER.resource.manifest(OWNER.key, metadata, spec={"placement": {"count": 1}})

    async def patch(_resource, _key, change):
        stored["metadata"] |= change["metadata"]

    availability = AvailabilityTracker(now)
    for name in FLEET:
        cordon = Cordon(name == "a", name == "a")
        availability.put(name, Probe(ClusterReason.READY, ""), None, cordon)
    find = AsyncMock(return_value=stored)
    client = SimpleNamespace(find=find, get=find, patch=patch)
    writer = AsyncMock(owner=OWNER, types=[KIND])
    writer.listings.around.return_value = objects
    choices = DeliveryChoices(
        Mock(client=client, system_namespace=names.SYSTEM_NAMESPACE),
        Mock(fleet=FLEET, availability=availability, clusters=clusters),
        {},
        lambda _: writer,
        Mock(),
        Mock(),
    )
    return choices, stored


@pytest.mark.parametrize(
    ("choice", "waits"), [(Choice(frozenset("a"), unchecked=frozenset("c")), False), (None, True)]
)
@on_paused_clock
async def test_a_silent_member_delays_only_a_first_choice_and_never_a_run(choice, waits):
    choices, stored = delivered(choice, b=answering(None), c=answering(None, after=3600))
    running = asyncio.create_task(choices.run())
    choices.track(OWNER, uses=True)
    await asyncio.sleep(1)
    async with choices.standing(stored, {}, ()):
        assert now() == 1
    assert (Choice.read(stored) == choice) is waits
    await asyncio.sleep(10)
    assert "a" in Choice.read(stored).leaving
    running.cancel()


@on_paused_clock
async def test_a_delivery_moves_once_the_follower_that_held_it_is_disposable():
    db_at, db = running_in_a("db", {}, placement=WITH_WEB, template=CLAIMING)
    choices, stored = delivered(IN_A, {db_at: db})
    running = asyncio.create_task(choices.run())
    choices.track(OWNER, uses=True)
    await asyncio.sleep(5)
    assert "shop/db holds data" in choices.noted(OWNER, [])[0]

    db["metadata"]["annotations"][names.DISPOSABLE_ANNOTATION] = "true"
    store = SimpleNamespace(items={db_at.key: SimpleNamespace(chosen_by=None)})
    choices.object_edited(SimpleNamespace(store=store), db_at.key)
    await asyncio.sleep(5)
    assert "a" in Choice.read(stored).leaving
    running.cancel()
