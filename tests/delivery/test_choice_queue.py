"""When a delivery's choice is looked at again, on a paused clock."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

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


@on_paused_clock
async def test_a_delivery_moves_once_the_follower_that_held_it_is_disposable():
    chosen_by = {names.CHOSEN_BY_ANNOTATION: str(OWNER)}
    web_at, web = running_in_a("web", chosen_by, placement={"count": 1}, template={})
    db_at, db = running_in_a("db", {}, placement=WITH_WEB, template=CLAIMING)
    objects = {web_at: ownership.with_choice(web, IN_A), db_at: db}
    metadata = {"uid": "u", "resourceVersion": "1"}
    metadata["annotations"] = {names.CHOICE_ANNOTATION: IN_A.write()}
    stored = OWNER.resource.manifest(OWNER.key, metadata, spec={"placement": {"count": 1}})

    async def patch(_resource, _key, change):
        stored["metadata"] |= change["metadata"]

    availability = AvailabilityTracker(now)
    for name in FLEET:
        cordon = Cordon(name == "a", name == "a")
        availability.put(name, Probe(ClusterReason.READY, ""), None, cordon)
    client = SimpleNamespace(find=AsyncMock(return_value=stored), patch=patch)
    writer = AsyncMock(owner=OWNER, types=[KIND])
    writer.listings.around.return_value = objects
    choices = DeliveryChoices(
        Mock(client=client, system_namespace=names.SYSTEM_NAMESPACE),
        Mock(fleet=FLEET, availability=availability),
        {},
        lambda _: writer,
        Mock(),
        Mock(),
    )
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
