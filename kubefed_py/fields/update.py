"""How a live object becomes a copy that equals one made afresh.

An apply only removes what our earlier applies alone have set, and not always cleanly. So a change
that takes anything away replaces the whole object, with its `managedFields`, in one write.
"""

from collections.abc import Collection, Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any

from kubefed_py.api import names
from kubefed_py.fields import defaults, drift, fieldsets, ownership, retention, unknown_fields
from kubefed_py.fields.fieldsets import FieldPath
from kubefed_py.fields.merge import Owners, merge
from kubefed_py.fields.schema import Schema
from kubefed_py.objects import Json, dig, maps_in
from kubefed_py.plan import kinds
from kubefed_py.plan.render import LAST_APPLIED, Copy

# How these are merged is the same in every kind, so it is known even with no managedFields.
_METADATA = (*ownership.MARKS, ("f:metadata", "f:finalizers", 'v:""'))


class Update:
    """The two writes that can turn `live` into `copy`, each conditional on `live`'s version.

    With the member's `schema`, the fields that it does not know are left out. Controllers' fields
    in the list items around the `contested` paths go too.
    """

    def __init__(
        self,
        copy: Copy,
        live: Json,
        schema: Schema | None = None,
        contested: Collection[FieldPath] = (),
    ) -> None:
        self._copy, self._live, self._schema, self._contested = copy, live, schema, contested
        unknown = unknown_fields.unknown(copy.manifest(), schema) if schema else ()
        retained = retention.retain(copy, live, unknown)
        self._ours = marked(copy, retained.ours)
        self._whole = marked(copy, retained.whole)
        if not copy.edit and (edit := dig(live, "metadata", "annotations", names.EDIT_ANNOTATION)):
            for manifest in (self._ours, self._whole):  # so that a preview takes nothing more away
                manifest["metadata"]["annotations"][names.EDIT_ANNOTATION] = edit
        self._deployers = ownership.deployers(live, self._ours)

    @property
    def apply_suffices(self) -> bool:
        """Whether nothing is taken away, so that `apply` gives the same as `replacement`."""
        copy, live = self._copy, self._live
        if not ownership.is_in_our_hands(live) or copy.revision.ignored:
            return False
        # Only the server can tell what our fields of another version are in this one.
        if ownership.is_in_our_version(live) and _missing(ownership.our_fields(live), self._ours):
            return False
        if has_empty_list(live) or (self._deployers and self._taken()):
            return False
        target = copy.revision.target
        if not defaults.has_derived(target):
            return True
        merged = _merged(self._whole, live, self._owners)
        return not any(defaults.stale(target, self._whole, live, merged))

    @property
    def apply(self) -> Json:
        """The body of a server-side apply."""
        # An ignored field may be part of an atomic one, which an apply can only send whole.
        applied = retention.with_ignored(self._copy, self._live, self._ours)
        same = {name: self._live["metadata"][name] for name in ("uid", "resourceVersion")}
        return applied | {"metadata": applied["metadata"] | same}

    @cached_property
    def replacement(self) -> Json:
        """The body of a PUT."""
        live, whole = self._live, self._whole
        replacement = _merged(whole, deepcopy(live), self._owners)
        stale = list(defaults.stale(self._copy.revision.target, whole, live, replacement))
        for holder, field in stale:
            del holder[field]
        for name in self._outdated_annotations():
            if name not in whole["metadata"]["annotations"]:
                replacement["metadata"]["annotations"].pop(name, None)
        replacement["metadata"]["managedFields"] = self._managed_fields()
        return replacement

    @cached_property
    def _owners(self) -> Owners:
        owners = _owners(self._live, self._deployers, self._contested)
        if self._schema and kinds.keeps_unowned_fields(self._live):
            fields = [*fieldsets.leaves(owners.anyone or {}), *self._schema.fields(self._live)]
            return owners._replace(anyone=fieldsets.tree(fields), keeps_unowned=True)
        return owners

    def _outdated_annotations(self) -> Collection[str]:
        """Return the annotations with a deployer's content, which only the template may keep."""
        if self._live["kind"] == "Secret":
            return [LAST_APPLIED]  # it holds the values that `kubectl apply` once sent
        return () if self._owners.keeps_unowned else kinds.SPEC_ANNOTATIONS

    def _taken(self) -> set[FieldPath]:
        """Return the fields that deployers give up: all but those that are the member's."""
        deployed = self._owners.deployers or {}
        members_own = _missing(deployed, self._ours) - _missing(deployed, self._whole)
        return set(fieldsets.leaves(deployed)) - members_own

    def _managed_fields(self) -> list[Json]:
        """Return the entries in which we own what an apply would have made ours."""
        known = list(fieldsets.leaves(self._owners.anyone or {}))
        if self._schema:
            known += self._schema.fields(self._ours)
        owned = set(fieldsets.fields_of(drift.tracked(self._ours), fieldsets.tree(known)))
        return ownership.reassigned(self._live, owned, self._deployers, owned | self._taken())


def marked(copy: Copy, manifest: Json) -> Json:
    """Add to `manifest` what later writes must know. It is no part of the hash, and never drift."""
    annotations = manifest["metadata"]["annotations"]
    annotations[names.TRACKING_ANNOTATION] = ownership.tracking_id(manifest)
    if copy.edit:
        annotations[names.EDIT_ANNOTATION] = str(copy.edit)
    if not copy.revision.has_template and any(copy.revision.overrides.operations(copy.member)):
        annotations[names.NO_TEMPLATE_ANNOTATION] = "true"
    if kinds.shares_pull_secrets(copy.revision.target) and kinds.PULL_SECRETS in manifest:
        ours = (str(each.get("name")) for each in maps_in(copy.manifest().get(kinds.PULL_SECRETS)))
        annotations[names.PULL_SECRETS_ANNOTATION] = ",".join(ours)
    return manifest


def needs_live(copy: Copy, manifest: Json) -> bool:
    """Whether an apply over our own earlier one may fall short, so that the object must be read."""
    target = copy.revision.target
    is_special = defaults.has_derived(target) or kinds.has_members_values(target)
    # An apply that empties a map or a list stores a null in its place.
    return is_special or bool(copy.revision.ignored) or _has_empty(manifest, ({}, []))


def has_empty_list(live: Json) -> bool:
    """Whether `live` may have a list that no apply can remove, as nobody owns it."""
    return _has_empty([v for k, v in live.items() if k not in ("metadata", "status")], ([],))


def surplus(whole: Json, live: Json, deployers: Collection[Json]) -> Iterator[FieldPath]:
    """Yield the fields that deployers have put in `live`, and that the manifest lacks."""
    for entry in deployers:
        fields = ownership.deployed_fields(entry)
        yield from _missing(fields, whole) - _missing(fields, live)
        if entry.get("apiVersion") != live["apiVersion"]:  # its paths may mean nothing here
            yield from _missing(fields, live)


def _missing(fields: Json, obj: Json) -> set[FieldPath]:
    return {path for path, value in fieldsets.values(fields, obj) if value is None}


def _owners(live: Json, deployers: Collection[Json], contested: Collection[FieldPath]) -> Owners:
    entries = ownership.entries(live)
    others = [e for e in entries if e not in deployers and not ownership.is_our_entry(e)]
    controllers = ownership.paths_of(others)
    regions = [_enclosing_item(path) for path in contested]
    overruled = {path for path in controllers if fieldsets.is_below(path, regions)}
    deployed = (fieldsets.leaves(ownership.deployed_fields(entry)) for entry in deployers)
    return Owners(
        ownership.our_fields(live),
        fieldsets.tree(overruled.union(*deployed)),
        fieldsets.tree(controllers - overruled),
        fieldsets.tree(ownership.paths_of(entries).union(_METADATA)),
        keeps_unowned=not ownership.has_unrecorded_fields(live, deployers),
    )


def _merged(manifest: Json, live: Json, owners: Owners) -> Json:
    """Return `manifest` merged into `live`. Others' labels and annotations stay, as does status."""
    in_metadata = owners.at("f:metadata")._replace(keeps_unowned=True)
    kept = {"metadata": merge(manifest["metadata"], live["metadata"], in_metadata)}
    if dig(live, "status") is not None:
        kept["status"] = live["status"]
    merged: Json = merge(deepcopy(manifest), live, owners)
    return merged | kept


def _enclosing_item(path: FieldPath) -> FieldPath:
    items = [position for position, step in enumerate(path) if step.startswith("k:")]
    return path[: items[-1] + 1] if items else path


def _has_empty(holder: Json | list[Any], empties: tuple[Any, ...]) -> bool:
    """Whether any of `empties` is in `holder`, at any depth."""
    for child in holder.values() if isinstance(holder, dict) else holder:
        if isinstance(child, (dict, list)) and (child in empties or _has_empty(child, empties)):
            return True
    return False
