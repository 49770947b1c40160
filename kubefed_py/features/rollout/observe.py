"""Reads from the controller's caches what each member shows of a rollout's newest release."""

from typing import NamedTuple

from kubefed_py.api.codes import State
from kubefed_py.api.conditions import Condition
from kubefed_py.api.rollout import MemberState, Phase
from kubefed_py.controllers.plans import CachedPlan
from kubefed_py.controllers.propagation import Propagator, StartedTypes
from kubefed_py.features.rollout import member_state, releases
from kubefed_py.features.rollout.holdback import AWAITS_PRUNING, RolloutSnapshot
from kubefed_py.features.rollout.member_state import ObjectOutcome, Observation, ObservedMember
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply, Hold
from kubefed_py.plan.planner import UNRENDERED
from kubefed_py.status.outcome import Outcome


class _ReleasedObject(NamedTuple):
    """One object of a release."""

    name: str
    propagator: Propagator
    obj: FederatedObject
    cached: CachedPlan
    digest: str | None
    """Its revision in the newest release, which may have dropped it."""

    def is_omitted(self, member: str) -> bool:
        """Whether placement takes the member, but its render of a chart lacks the object."""
        return member in self.cached.plan.wanted.dropped

    def stays_in(self, member: str) -> bool:
        """Whether the newest release has it, and is not meant to take it from the member."""
        is_dropped = self.is_omitted(member) and member in self.cached.plan.dropped
        return bool(self.digest) and not is_dropped


def observe(
    rollout: RolloutSnapshot, types: StartedTypes, registry: MemberRegistry
) -> Observation | None:
    """Return what each member shows of the newest release, or None until its objects are listed."""
    *earlier, newest = rollout.status.releases or []
    dropped = dict.fromkeys(name for release in earlier for name in release.objects)
    parts = []
    for name, digest in (dropped | newest.objects).items():
        if not is_listed(types, name):
            return None
        error: str | None = "is not on the host, or its type is not enabled"
        if found := find_object(types, name):
            propagator, obj = found
            if not obj.terminating:
                part = _ReleasedObject(name, propagator, obj, propagator.plans.replan(obj), digest)
                error = _error(part, rollout, registry.host.system_namespace)
                if not error:
                    parts.append(part)
            elif obj.rollout_revision and obj.rollout_revision.released_by:
                continue  # its owner makes it anew, and the rest of the release need not wait
        if error and digest:
            type_name, key = releases.referent(name)
            return Observation(error=f"{type_name} {key}: {error}")
    selected = {name for part in parts for name in part.cached.plan.wanted.placed}
    return Observation({name: _observe_member(name, parts, rollout, registry) for name in selected})


def is_listed(types: StartedTypes, name: str) -> bool:
    """Whether it is known if the host has the object that a release names."""
    propagator = types.get(releases.referent(name)[0])
    return propagator.store.current if propagator else types.complete


def find_object(types: StartedTypes, name: str) -> tuple[Propagator, FederatedObject] | None:
    """Return the object that a release names, after its type's propagator, if the host has it."""
    type_name, key = releases.referent(name)
    propagator = types.get(type_name)
    if propagator and (obj := propagator.store.items.get(key)):
        return propagator, obj
    return None


def _error(part: _ReleasedObject, rollout: RolloutSnapshot, system_namespace: str) -> str | None:
    """Return why the object cannot be rolled out, if it cannot."""
    if isinstance(part.obj.revision, Condition):
        return part.obj.revision.message
    if releases.rollout_of(part.propagator.kind, part.obj, system_namespace) != rollout.key:
        return "no longer follows this rollout"
    return part.cached.plan.wanted.failure.message if part.cached.plan.wanted.failure else None


def _observe_member(
    name: str, parts: list[_ReleasedObject], rollout: RolloutSnapshot, registry: MemberRegistry
) -> ObservedMember:
    """Return what one member shows, summed over the objects that select it."""
    member = registry.fleet[name]
    release = rollout.members.get(name)
    own = [
        part for part in parts if name in part.cached.plan.wanted.selected or part.is_omitted(name)
    ]

    def about(part: _ReleasedObject, outcome: Outcome | None) -> ObjectOutcome:
        subject = f"{part.propagator.kind.federated.kind} {part.obj.real_key}: "
        is_released = bool(part.digest) and not part.is_omitted(name)
        return ObjectOutcome(subject if len(parts) > 1 else "", outcome, is_released)

    if rollout.status.phase in (Phase.COMPLETE, Phase.UNDONE):
        found = ObservedMember(member, None)
    elif release and release.number == rollout.status.release:
        released = {p.name: about(p, _assigned_outcome(name, p)) for p in own if p.stays_in(name)}
        found = member_state.started(member, released)
        if found.state is MemberState.HEALTHY:
            leaving = (part for part in own if _is_being_pruned(name, part))
            pruned = {part.name: about(part, _pruning_outcome(name, part)) for part in leaving}
            found = member_state.started(member, released | pruned)
    else:
        wanted = {part.name: about(part, _wanted_outcome(name, part, registry)) for part in own}
        has_any = not all(part.is_omitted(name) for part in own)
        holds = release is None and has_any and all(_holds(name, part, registry) for part in own)
        arrives = any(_is_arriving(name, part, is_new=release is None) for part in own)
        found = member_state.waiting(member, wanted)._replace(
            holds_newest=holds, is_arriving=arrives
        )
    if name in rollout.lagging:
        assigned = [about(part, _assigned_outcome(name, part)) for part in own]
        return found._replace(unwritten=member_state.unwritten(assigned))
    return found


def _assigned_outcome(member: str, part: _ReleasedObject) -> Outcome | None:
    """Return how far the member is with the release that it is given."""
    plans, plan = part.propagator.plans, part.cached.plan
    if member in plan.dropped and member not in plans.involved(part.obj, plan):
        return None  # its copy is gone, and the member has forgotten it
    return plans.assigned_outcome(part.obj, part.cached, member)


def _is_arriving(member: str, part: _ReleasedObject, *, is_new: bool) -> bool:
    """Whether the member is newly chosen. Once its release has failed there, it may have a fix."""
    choices = part.cached.plan.wanted.choices
    if is_new or not any(member in choice.leaving.values() for choice in choices):
        return is_new and bool(choices)
    outcome = _assigned_outcome(member, part)
    return outcome is None or outcome.state is not State.FAILED


def _is_being_pruned(member: str, part: _ReleasedObject) -> bool:
    obj = part.obj
    if part.digest:
        return not part.stays_in(member)
    return obj.pruned_from is not None and member in obj.recorded


def _pruning_outcome(member: str, part: _ReleasedObject) -> Outcome | None:
    """Return how far the member is with an object that the newest release takes from it."""
    is_due = member in part.cached.plan.dropped
    return _assigned_outcome(member, part) if is_due else Outcome.of(AWAITS_PRUNING)


def _wanted_outcome(member: str, part: _ReleasedObject, registry: MemberRegistry) -> Outcome | None:
    """Return how far the member would be if it were given the object as it stands."""
    kind, intent = part.propagator.kind, part.cached.plan.wanted.intent(member)
    if part.is_omitted(member):
        return None
    if intent == Hold(UNRENDERED):
        return Outcome.of(UNRENDERED)
    return registry.outcome(member, kind.name, part.obj.copy_key, intent)


def _holds(member: str, part: _ReleasedObject, registry: MemberRegistry) -> bool:
    """Whether the member's copy already is what the newest release would write."""
    kind, intent = part.propagator.kind, part.cached.plan.wanted.intent(member)
    copies = registry.copies_in(member, kind.name)
    seen = copies.observed(part.obj.copy_key) if copies else None
    latest = part.obj.rollout_revision
    if not (latest and latest.digest == part.digest):
        return False
    if part.is_omitted(member):
        return seen is None and member not in part.obj.recorded
    return bool(seen and seen.ours and isinstance(intent, Apply) and seen.hash == intent.copy.hash)
