"""What would be lost with a copy, out of the objects that `inspector` has listed."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from kubefed_py.api.holds import MOST_NAMED, Loss
from kubefed_py.fields import ownership
from kubefed_py.objects import Json, Key, Resource, group_of
from kubefed_py.plan.data import CopyId, is_data

_MOST_UNLISTED = 10
_WORTHLESS = ("events", "events.events.k8s.io", "leases.coordination.k8s.io")
_IN_EVERY_NAMESPACE = (("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt"))
_ACCOUNT = "kubernetes.io/service-account"


class Listed(NamedTuple):
    """An object in a member. Only its metadata is needed."""

    resource: Resource
    obj: Json

    @property
    def id(self) -> CopyId:
        return self.resource.name, Key.of(self.obj)

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"]["uid"])

    @property
    def owners(self) -> list[Json]:
        return self.obj["metadata"].get("ownerReferences") or []

    @property
    def terminating(self) -> bool:
        return "deletionTimestamp" in self.obj["metadata"]


class Contents(NamedTuple):
    """What deleting one copy would delete too."""

    loss: Loss = Loss()
    copies: tuple[CopyId, ...] = ()
    """Our own copies in it that are leaving anyway."""
    failure: str | None = None
    """Why it could not be looked at just now, if another try may do."""


def is_worth_listing(resource: Resource) -> bool:
    return resource.name not in _WORTHLESS


def is_scratch(listed: Listed) -> bool:
    """Whether it is a pod's ephemeral claim, which no restart of its workload would keep."""
    return any(owner.get("kind") == "Pod" for owner in listed.owners)


def in_namespace(
    listed: Sequence[Listed],
    leaving: Container[CopyId],
    removed: Container[CopyId],
    types: Iterable[Resource],
    unlisted: Iterable[str],
) -> Contents:
    """Sort out all that a Namespace holds. `types` are those that were listed.

    Of the copies that are `leaving`, the `removed` ones go first, each after its own judgement.
    """
    copies = _among(listed, leaving)
    # An API server may show one object under two types.
    objects = {each.uid: each for each in listed}
    known = {(each.group, each.kind) for each in types}
    by_id = {each.id: each.uid for each in listed}
    owners = {uid: _owners(each, objects, known, by_id) for uid, each in objects.items()}
    garbage = {uid for uid, each in objects.items() if _had_owner(each) and not owners[uid]}
    dying = {uid for uid, each in objects.items() if each.terminating and not _orphans(each)}
    going = _with_dependents(garbage | dying, owners)
    usual = {uid for uid, each in objects.items() if _is_in_every_namespace(each)}
    expected = _with_dependents(going | usual | copies.keys(), owners)
    data: list[Listed] = []
    others = []
    for uid, each in objects.items():
        if is_data(each.resource) and not is_scratch(each):
            if uid not in going and not (uid in copies and each.id in removed):
                data.append(each)
        elif each.terminating:
            continue
        elif uid not in expected or ownership.managed_label(each.obj) == "false":
            others.append(each)
    # A Deployment stands for its pods, which come and go and would void every approval.
    lost = {each.uid for each in (*data, *others)}
    topmost = [each for each in others if lost.isdisjoint(owners[each.uid])]
    return Contents(loss_of(data, topmost or others, unlisted), tuple(copies.values()))


def of_definition(
    listed: Sequence[Listed], leaving: Container[CopyId], unlisted: Iterable[str]
) -> Contents:
    """Sort out the objects of a CRD's kind."""
    copies = _among(listed, leaving)
    data = [each for each in listed if each.uid not in copies and not each.terminating]
    return Contents(loss_of(data, (), unlisted, qualified=True), tuple(copies.values()))


def loss_of(
    data: Sequence[Listed],
    others: Sequence[Listed] = (),
    unlisted: Iterable[str] = (),
    *,
    qualified: bool = False,
) -> Loss:
    """Return the loss of these objects. `qualified` puts its namespace before each name."""

    def names(objects: Sequence[Listed]) -> list[str]:
        keys = ((each.resource.kind, Key.of(each.obj)) for each in objects)
        return sorted(f"{kind} {key if qualified else key.name}" for kind, key in keys)

    created = (each.obj["metadata"].get("creationTimestamp") or "" for each in (*data, *others))
    types = sorted(unlisted)
    more = [f"{len(types) - _MOST_UNLISTED} more"] if len(types) > _MOST_UNLISTED else []
    return Loss(
        tuple([*names(data), *names(others)][:MOST_NAMED]),
        len(data),
        len(data) + len(others),
        max(created, default=""),
        (*types[:_MOST_UNLISTED], *more),
    )


def _among(listed: Sequence[Listed], leaving: Container[CopyId]) -> dict[str, CopyId]:
    return {
        each.uid: each.id
        for each in listed
        if each.id in leaving and ownership.is_ours(each.obj) and not each.terminating
    }


def _owners(
    listed: Listed,
    objects: Mapping[str, Listed],
    known: Collection[tuple[str, str]],
    by_id: Mapping[CopyId, str],
) -> set[str]:
    """Return the UIDs of each object's owners that may still exist. Some are only implied."""
    if listed.owners:
        return {
            owner["uid"]
            for owner in listed.owners
            if owner["uid"] in objects or (group_of(owner), owner["kind"]) not in known
        }
    kind, key = listed.id
    annotations = listed.obj["metadata"].get("annotations") or {}
    account = annotations.get(f"{_ACCOUNT}.name")
    implied = None
    if kind == "endpoints":
        implied = by_id.get(("services", key))
    elif kind == "secrets" and account and key.name.startswith(f"{account}-token-"):
        implied = by_id.get(("serviceaccounts", Key(key.namespace, account)))
    return {implied} if implied and not ownership.was_ours(listed.obj) else set()


def _had_owner(listed: Listed) -> bool:
    """Whether it was made for another object, which may have gone since.

    Endpoints refer to no owner, but those of our Services have had our label copied onto them.
    """
    if listed.owners:
        return True
    resource, obj = listed
    is_labelled = ownership.managed_label(obj) == "true"
    return resource.name == "endpoints" and is_labelled and not ownership.was_ours(obj)


def _with_dependents(roots: set[str], owners: Mapping[str, set[str]]) -> set[str]:
    """Return `roots`, and whatever has no owner but those."""
    dependents = defaultdict(list)
    for uid, its_owners in owners.items():
        for owner in its_owners:
            dependents[owner].append(uid)
    found, due = set(roots), list(roots)
    while due:
        for uid in dependents[due.pop()]:
            if uid not in found and owners[uid] <= found:
                found.add(uid)
                due.append(uid)
    return found


def _orphans(listed: Listed) -> bool:
    return "orphan" in (listed.obj["metadata"].get("finalizers") or ())


def _is_in_every_namespace(listed: Listed) -> bool:
    kind, key = listed.id
    return (kind, key.name) in _IN_EVERY_NAMESPACE
