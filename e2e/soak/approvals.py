"""The only approvals that the random test gives: by name, and where nothing would be lost."""

from collections import defaultdict

from kubefed_py.errors import KubeFedError
from kubefed_py.features.removals.commands import RemovalFilter, approve_removals
from kubefed_py.objects import dig

_NOTHING = {"total": 0}


async def approve_harmless(plane, objects):
    """Approve the held removals of these federated objects. Return how many there were."""
    targets = defaultdict(list)
    for obj in objects:
        name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
        for entry in dig(obj, "status", "clusters") or []:
            if entry.get("status") == "RemovalHeld":
                # During a fault, a hold may say that it could not look. That passes.
                assert entry.get("loss", _NOTHING) == _NOTHING, (name, entry)
                targets[entry["name"], namespace].append(f"{obj['kind']}/{name}")
    approved = []
    for (member, namespace), named in targets.items():
        try:
            approved += await approve_removals(plane, RemovalFilter(member, namespace, named))
        except KubeFedError as error:
            if not any(each in str(error) for each in ("waits there", "is not joined")):
                raise
            # A hold has ended since it was read. The others are met again at the next try.
    if lossy := [row for row in approved if row["loss"] != _NOTHING]:
        raise RuntimeError(f"approved a loss: {lossy}")  # an assertion would only be tried again
    return len(approved)
