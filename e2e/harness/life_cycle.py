"""The life that an object of any kind must be able to lead."""

from typing import Any, NamedTuple

from e2e.harness.federated import on, override
from kubefed_py.api import names

_LABEL = "metadata/labels/stage"
_DATA = ("PersistentVolumeClaim", "PersistentVolume")


class Case(NamedTuple):
    template: dict
    path: str = _LABEL
    """A field that can change, with three values: overridden, updated and drifted."""
    values: tuple[Any, Any, Any] = ("overridden", "updated", "drifted")


async def live_and_die(fleet, kind, key, case):
    """Create, override, update, move, drift, delete."""
    first, second, third = fleet.members
    overridden, updated, drifted = case.values
    template = {**case.template, "metadata": {"labels": {"stage": "created"}}}
    pointer = f"/{case.path}"

    obj = await fleet.create(kind, key, template=template, placement=on(first, second))
    target = f"{obj.kind.name}/{obj.key.name}"
    await obj.propagated(first, second)
    managed = f"metadata/labels/{names.MANAGED_LABEL.replace('/', '~1')}"
    uid = (await first.has(*obj.copy, {managed: "true", _LABEL: "created"}))["metadata"]["uid"]
    assert await third.find(*obj.copy) is None

    await obj.edit(overrides=[override(second, (pointer, overridden))])
    await second.has(*obj.copy, {case.path: overridden})

    change = [{"op": "add", "path": f"/spec/template{pointer}", "value": updated}]
    await fleet.host.patch(obj.kind.federated, obj.key, change)
    await obj.propagated(first, second)
    await first.has(*obj.copy, {case.path: updated, "metadata/uid": uid})
    await second.has(*obj.copy, {case.path: overridden})

    await obj.edit(placement=on(first, third))
    await third.has(*obj.copy, {case.path: updated})
    if obj.kind.target.kind in (*_DATA, "CustomResourceDefinition"):
        await obj.reports({first: None, second: "RemovalHeld", third: None})
        await fleet.kubefedctl("removals", "approve", second.name, target)
    await second.lacks(*obj.copy)
    await obj.propagated(first, third)

    await first.patch(*obj.copy, [{"op": "replace", "path": pointer, "value": drifted}])
    await first.has(*obj.copy, {case.path: updated, "metadata/uid": uid})

    await obj.delete()
    if obj.kind.target.kind in _DATA:
        await obj.reports({first: "RemovalHeld", third: "RemovalHeld"})
        await fleet.kubefedctl("removals", "approve", "--all", target)
    await obj.gone()
    assert [await member.find(*obj.copy) for member in fleet.members] == [None] * 3
