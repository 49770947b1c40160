"""When a choice is looked at again, on a paused clock. `test_choosing.py` has what is chosen."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import ClusterReason
from kubefed_py.api.scheduling import PreferenceSpec
from kubefed_py.controllers.plans import PlanCache
from kubefed_py.controllers.propagation import StartedTypes
from kubefed_py.features.choice.controller import Choices
from kubefed_py.features.scheduling.preference import ReplicaSchedule
from kubefed_py.kube.errors import UnreachableError
from kubefed_py.kube.store import Store
from kubefed_py.kube.tasks import Tasks, Turns
from kubefed_py.members.reads import ReadQueue
from kubefed_py.objects import Key
from kubefed_py.plan.affects import changes
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Hold
from kubefed_py.status.availability import AvailabilityTracker, Cordon
from kubefed_py.status.cluster import Probe
from kubefed_py.status.health import progressing
from kubefed_py.status.outcome import DONE, Outcome
from tests.builders import FLEET, TYPES, federated, on
from tests.clock import now, on_paused_clock

KIND = TYPES["Deployment"]
WEB = Key("shop", "web")
WITH_WEB = {"sameAs": {"kind": "FederatedDeployment", "name": "web"}}
CLAIMING = {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "db"}}]}}
ORPHAN = {"metadata": {"managedFields": [{"manager": names.ORPHAN_MANAGER, "operation": "Update"}]}}


class Drain:
    """Deployments that run in member a, which is being drained. It is their Propagator too."""

    kind = KIND

    def __init__(self, *features):
        self.stored, self.outcomes = {}, dict.fromkeys(FLEET, DONE)
        self.is_listing, self.events = False, {}
        self.availability = availability = AvailabilityTracker(now)
        for name in FLEET:
            ready = Probe(ClusterReason.READY, "")
            availability.put(name, ready, None, Cordon(name == "a", name == "a"))
        self.clusters = {"c": SimpleNamespace(is_starting=lambda _: self.is_listing, session=None)}
        self.registry = registry = SimpleNamespace(
            fleet=FLEET,
            clusters=self.clusters,
            availability=availability,
            host=SimpleNamespace(is_current=True),
            copies=lambda _: (),
            copies_in=lambda *_: None,
            outcome=lambda member, *_: self.outcomes[member],
        )
        host = SimpleNamespace(
            client=self,
            events=SimpleNamespace(warn=lambda *said, **_: self.events.update([said[-2:]])),
            system_namespace=names.SYSTEM_NAMESPACE,
            collects_raw_status=lambda _: False,
        )
        started = StartedTypes({KIND.name: self})
        started.complete = True
        self.types = SimpleNamespace(started=started, namespaces=None)
        self.feature = Choices(host, registry, self.types)
        self.store = Store(partial(FederatedObject.read, KIND), self._changed)
        self.store.current = True
        self.plans = PlanCache(host, KIND, self.store, registry, None, [self.feature, *features])

    @property
    def choice(self):
        return Choice.read(self.stored[WEB])

    @property
    def warnings(self):
        return self.feature.warnings(self, self.store.items[WEB])

    def apply(self, name, placement, template=None):
        key, spec = Key("shop", name), {"placement": placement, "template": template or {}}
        if key not in self.stored:
            annotations = {names.MEMBERS_ANNOTATION: "a"}
            if "count" in placement:
                annotations[names.CHOICE_ANNOTATION] = Choice(frozenset("a")).write()
            self.stored[key] = federated(
                spec, name=name, resourceVersion="1", annotations=annotations
            )
        self.stored[key]["spec"] = spec
        self.stored[key]["metadata"]["generation"] += 1
        self.store.put(self._bumped(key))

    async def patch(self, _resource, key, patch):
        if key not in self.stored:
            await asyncio.Event().wait()  # the namespace's write, which is slow
        metadata = self.stored[key]["metadata"]
        merged = metadata["annotations"] | patch["metadata"]["annotations"]
        metadata["annotations"] = {name: text for name, text in merged.items() if text}
        return self._bumped(key)

    def revisit(self, key):
        asyncio.get_running_loop().call_soon(self.feature.object_changed, self, key)

    def _bumped(self, key):
        metadata = self.stored[key]["metadata"]
        metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
        return self.stored[key]

    def _changed(self, key, old, new):
        if old is None or old.inputs != new.inputs:
            self.feature.object_edited(self, key)
        self.revisit(key)


@asynccontextmanager
async def draining(*features):
    drain = Drain(*features)
    running = asyncio.create_task(drain.feature.run())
    yield drain
    running.cancel()


def answering(copy, after=0):
    """A member that has this under every name."""

    async def find(*_):
        session.finds += 1
        if isinstance(copy, Exception):
            raise copy
        return await asyncio.sleep(after, copy)

    reads = ReadQueue(Tasks(), Turns(8))
    session = SimpleNamespace(reads=reads, client=SimpleNamespace(find=find), finds=0)
    return SimpleNamespace(is_starting=lambda _: False, session=session)


async def settled():
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "placement",
    [pytest.param(on("a"), id="no count"), pytest.param({"count": 0}, id="an invalid count")],
)
@on_paused_clock
async def test_a_stuck_drain_is_no_longer_reported_without_a_count(placement):
    async with draining() as drain:
        drain.apply("web", {"count": 1}, CLAIMING)
        await settled()
        assert "holds data" in drain.warnings[0]
        drain.apply("web", placement, CLAIMING)
        await settled()
        assert drain.warnings == ()


@on_paused_clock
async def test_a_leader_moves_once_the_follower_that_held_it_is_placed_by_itself():
    async with draining() as drain:
        drain.apply("db", WITH_WEB, CLAIMING)
        drain.apply("web", {"count": 1})
        await settled()
        assert drain.choice.members == {"a"}
        drain.apply("db", on("a"), CLAIMING)
        await settled()
        assert "a" not in drain.choice


@pytest.mark.parametrize(("ready", "stays"), [(9, True), (0, False)])
@on_paused_clock
async def test_a_copy_with_ready_replicas_waits_for_a_healthy_successor(ready, stays):
    async with draining() as drain:
        starting = progressing("Updating", "")
        drain.outcomes = dict.fromkeys(FLEET, Outcome(health=starting.counting(0, 10)))
        drain.outcomes["a"] = Outcome(health=starting.counting(ready, 10))
        drain.apply("web", {"count": 1})
        await settled()
        assert "a" not in drain.choice.members
        assert ("a" in drain.choice.leaving) is stays


@on_paused_clock
async def test_a_leaders_members_are_worked_out_once_for_each_change():
    async with draining() as drain:

        def following():
            return drain.feature.adjustment(KIND, drain.store.items[Key("shop", "db")])

        drain.apply("db", WITH_WEB)
        drain.apply("web", on("a"))
        first = following()
        drain.apply("web", on("a"), CLAIMING)
        assert following() is first
        drain.apply("web", on("b"))
        assert following().placement.names == {"b"}


@pytest.mark.parametrize("weighted", ["b", "c"])
@on_paused_clock
async def test_a_member_that_the_preference_leaves_out_is_chosen_last(weighted):
    clusters = {name: {"weight": 1} for name in ("a", weighted)}
    spec = PreferenceSpec.parse({"targetKind": "", "totalReplicas": 1, "clusters": clusters})
    schedule = ReplicaSchedule(False, {"a": 1}, spec)
    scheduler = SimpleNamespace(adjustment=lambda *_: schedule, watches=lambda _: [])
    async with draining(scheduler) as drain:
        drain.apply("web", {"count": 1})
        await settled()
        assert drain.choice.members == {weighted}


@on_paused_clock
async def test_an_object_chooses_after_its_namespace():
    def namespace(member):
        annotations = {names.CHOICE_ANNOTATION: Choice(frozenset(member)).write()}
        given = federated({"placement": {"count": 1}}, name="shop", annotations=annotations)
        return FederatedObject.read(TYPES["Namespace"], given)

    async with draining() as drain:
        home = namespace("a")
        slow = SimpleNamespace(stored=lambda _: home, resource=None, store=drain.store)
        drain.types.namespaces = slow
        drain.feature.namespace_changed("shop")
        drain.apply("web", {"count": 1})
        await settled()
        assert drain.choice.members == {"a"}
        home = namespace("b")
        await settled()
        assert "a" not in drain.choice.members


@pytest.mark.parametrize(("holder", "silent"), ["bc", "cb"])
@on_paused_clock
async def test_a_first_choice_finds_an_orphaned_copy_though_a_member_is_silent(holder, silent):
    async with draining() as drain:
        drain.clusters |= {holder: answering(ORPHAN), silent: answering(None, after=3600)}
        drain.stored[WEB] = federated({}, name="web", resourceVersion="1", annotations={})
        drain.apply("web", {"count": 1})
        await settled()
        assert drain.choice == Choice(frozenset(holder), unchecked={"a", silent})
        assert f"cannot look for an orphaned copy in {silent};" in drain.warnings[0]


async def created(drain, members="", **clusters):
    """Make a first choice of one member. `members` are those that the host has a record of."""
    drain.clusters |= dict.fromkeys(FLEET, answering(None)) | clusters
    annotations = {names.MEMBERS_ANNOTATION: members} if members else {}
    drain.stored[WEB] = federated({}, name="web", resourceVersion="1", annotations=annotations)
    drain.apply("web", {"count": 1})
    await settled()


@pytest.mark.parametrize("members", ["", "b"])
@on_paused_clock
async def test_a_copy_beyond_the_count_is_reported_until_it_is_gone(members):
    async with draining() as drain:
        await created(drain, members, b=answering(ORPHAN), c=answering(ORPHAN))
        (extra,) = {"b", "c"} - drain.choice.members
        assert drain.choice == Choice(frozenset(members or {"b", "c"} - {extra}), unchecked={extra})
        assert f"beside the chosen ones, in {extra} (Deployment shop/web)" in drain.warnings[0]
        for answer, is_reported in ((UnreachableError("down"), True), (None, False)):
            drain.clusters[extra] = answering(answer)
            await asyncio.sleep(120)
            assert ("beside" in "".join(drain.warnings)) is is_reported
            assert bool(drain.choice.unchecked) is is_reported


@on_paused_clock
async def test_a_member_that_joins_later_is_searched_and_no_other_again():
    async with draining() as drain:
        drain.registry.fleet = {name: FLEET[name] for name in "ab"}
        drain.registry.changes_since = lambda fleet: changes(fleet, drain.registry.fleet)
        await created(drain, a=answering(None), c=answering(ORPHAN))
        assert (drain.choice, drain.warnings) == (Choice(frozenset("b")), ())
        drain.registry.fleet = FLEET
        drain.feature.cluster_changed("c")
        await settled()
        assert drain.choice == Choice(frozenset("b"), unchecked={"c"})
        assert "in c (Deployment shop/web)" in drain.warnings[0]
        assert drain.clusters["a"].session.finds == 1


@on_paused_clock
async def test_a_join_costs_no_write_if_the_member_has_no_copy():
    async with draining() as drain:
        drain.registry.fleet = {name: FLEET[name] for name in "ab"}
        drain.registry.changes_since = lambda fleet: changes(fleet, drain.registry.fleet)
        await created(drain, c=answering(None, after=2))
        version = drain.stored[WEB]["metadata"]["resourceVersion"]
        drain.registry.fleet = FLEET
        drain.feature.cluster_changed("c")
        await settled()
        assert drain.clusters["c"].session.finds == 1
        assert drain.stored[WEB]["metadata"]["resourceVersion"] == version


@on_paused_clock
async def test_a_drain_waits_for_no_search_nor_for_the_first_choices_of_others():
    async with draining() as drain:
        drain.clusters |= {"b": answering(None), "c": answering(None, after=3600)}
        for name in map(str, range(20)):
            drain.stored[Key("shop", name)] = federated(
                {}, name=name, resourceVersion="1", annotations={}
            )
            drain.apply(name, {"count": 1})
        stored = Choice(frozenset("a"), unchecked=frozenset("c")).write()
        annotations = {names.MEMBERS_ANNOTATION: "a", names.CHOICE_ANNOTATION: stored}
        drain.stored[WEB] = federated({}, name="web", resourceVersion="1", annotations=annotations)
        drain.apply("web", {"count": 1})
        await asyncio.sleep(0.5)
        assert "a" not in drain.choice.members
        assert sum(Choice.read(each) is None for each in drain.stored.values()) == 20
        await asyncio.sleep(10)
        assert all(map(Choice.read, drain.stored.values()))


@on_paused_clock
async def test_a_mistyped_member_is_warned_of_and_costs_no_copy():
    async with draining() as drain:
        await created(drain, "b")
        drain.stored[WEB]["metadata"]["annotations"][names.CHOICE_ANNOTATION] = '{"members":["bb"]}'
        drain.apply("web", {"count": 1})
        assert isinstance(drain.plans.replan(drain.store.items[WEB]).plan.intent("b"), Hold)
        await settled()
        assert drain.choice == Choice(frozenset("b"))
        assert "names bb, but no such member is joined" in drain.events["UnknownMember"]


@pytest.mark.parametrize(("text", "moves"), [("", True), ("b,c", False), ('["b","c"]', False)])
@on_paused_clock
async def test_an_emptied_choice_is_spread_anew_but_a_mistyped_one_is_not(text, moves):
    async with draining() as drain:
        drain.availability.put("a", Probe(ClusterReason.READY, ""), None, Cordon())
        annotations = {names.MEMBERS_ANNOTATION: "b,c", names.CHOICE_ANNOTATION: text}
        drain.stored[WEB] = federated({}, name="web", resourceVersion="1", annotations=annotations)
        drain.apply("web", {"count": 2, "spreadBy": "tier"})
        await settled()
        assert (drain.choice.members != {"b", "c"}) == moves


@on_paused_clock
async def test_a_first_choice_waits_until_members_have_shown_their_copies():
    async with draining() as drain:
        drain.is_listing = True
        drain.apply("web", on("a"))
        drain.apply("web", {"count": 1})
        await settled()
        assert drain.choice is None
        drain.is_listing = False
        await settled()
        assert drain.choice
