"""From the steps of a build's objects to `spec.dependsOn` and `spec.batch`."""

from collections.abc import Mapping

from kubefed_py.api.federated import MOST_DEPENDENCIES, PROPAGATION
from kubefed_py.api.model import InvalidError
from kubefed_py.api.target_names import real_name
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.built import OrderStep
from kubefed_py.objects import Json

MOST_ENTRIES = 100_000


def linked(objects: Objects, steps: Mapping[Address, OrderStep]) -> Objects:
    """Return the objects, each depending on all those of earlier steps. Raises InvalidError.

    Naming them all keeps the order where one between is absent, unchanged or in another shard.
    """
    namespaces = sorted({address.key.namespace for address in steps} - {""})
    ordered = sorted(steps, key=lambda address: (steps[address].number, address.id))
    names = {address: real_name(objects[address]) for address in steps}
    result, count = dict(objects), 0
    for address, step in steps.items():
        earlier = [each for each in ordered if steps[each].number < step.number]
        count += len(earlier)
        if len(earlier) > MOST_DEPENDENCIES or count > MOST_ENTRIES:
            raise InvalidError(
                f"{address}: its order needs over {MOST_DEPENDENCIES} dependencies, or the build's "
                f"over {MOST_ENTRIES}; turn hooks or other parts of the chart off"
            )
        spec = objects[address]["spec"] | {"batch": {"id": step.batch, "namespaces": namespaces}}
        if earlier:
            spec["dependsOn"] = [_entry(a, names[a], steps[a], address) for a in earlier]
        result[address] = objects[address] | {"spec": spec}
    return result


def _entry(needed: Address, name: str, step: OrderStep, dependent: Address) -> Json:
    entry = {"kind": needed.resource.kind, "name": name}
    if needed.key.namespace != dependent.key.namespace:
        entry["namespace"] = needed.key.namespace
    return entry if step.is_awaited else entry | {"waitFor": PROPAGATION}
