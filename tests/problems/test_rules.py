"""Which problems a view has, and how `status --problems` tells them."""

from datetime import UTC, datetime, timedelta

import pytest

from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.codes import ORPHANED_COPY
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.shards import Shard, split
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.cleanup.models import POLICIES
from kubefed_py.cli.problems import report
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.features.scheduling.allotment import MOVING, REFUSED
from kubefed_py.objects import Key, timestamp
from kubefed_py.problems.rules import find_problems
from kubefed_py.problems.view import HostOverview, trimmed
from kubefed_py.status.liveness import Liveness, Outage
from tests.builders import TYPES

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DEPLOYMENTS = TYPES["Deployment"].federated
LONG = 600
DELIVERED = {
    "labels": {"fleet.kubefed.io/name": "app", "fleet.kubefed.io/namespace": "shop"},
    "annotations": {"kubefed.io/released-by": "shop/fleetkustomization-app"},
}


def ago(seconds):
    return timestamp(NOW - timedelta(seconds=seconds))


def stored(resource, name, status, spec=None, age=0, namespace="shop", **metadata):
    metadata |= {"generation": 1, "creationTimestamp": ago(age)}
    obj = resource.manifest(Key(namespace, name), metadata, spec=spec or {}, status=status)
    return (resource, Key.of(obj)), trimmed(obj)


def condition(kind, status, reason, message="", age=0):
    said = {"type": kind, "status": str(status), "reason": reason, "message": message}
    return said | {"observedGeneration": 1, "lastTransitionTime": ago(age)}


def member(name, *conditions, **metadata):
    status = {"conditions": list(conditions)}
    return stored(CLUSTERS, name, status, namespace=SYSTEM_NAMESPACE, **metadata)


def dead(name):
    return member(name, condition("Offline", True, "ClusterNotReachable", f"{name} timed out"))


def restricted(kind, reason, **metadata):
    said = condition("Ready", True, "ClusterReady"), condition(kind, True, reason, "a: says no")
    return member("a", *said, **metadata)


def copy(name, message="", code=None, health="Progressing", **more):
    entry = {"name": name, "health": health, "message": f"{name}: {message}", **more}
    return entry | ({"status": code} if code else {})


def behind(**older):
    return copy("a", "waits", "WaitingForRollout", olderRevision=older)


def app(name, *copies, reason="Progressing", stalled=False, age=0, **more):
    conditions = [condition("Ready", False, reason, "why", age)]
    conditions += [condition("Stalled", True, reason, "why")] if stalled else []
    status = {"observedGeneration": 1, "conditions": conditions, "clusters": list(copies)}
    return stored(DEPLOYMENTS, name, status, **more)


def delivery(reason, ready=False, name="app", age=0, **spec):
    status = {"conditions": [condition("Ready", ready, reason, "why", age)]}
    return stored(KUSTOMIZATIONS, name, status, spec)


def rollout(phase, healthy=True, **states):
    status = {
        "phase": phase,
        "wave": "canary",
        "releases": [{"healthy": healthy}, {}],
        "members": [{"name": name, "state": state} for name, state in states.items()],
    }
    return stored(ROLLOUTS, "fleetkustomization-app", status)


def policy(reason, *runs):
    status = {"conditions": [condition("Ready", False, reason)], "clusters": list(runs)}
    return stored(POLICIES, "tidy", status)


def preference(reason):
    status = {"conditions": [condition("Scheduled", False, reason)]}
    return stored(PREFERENCES, "x", status, {"targetKind": DEPLOYMENTS.kind})


def type_config(status, **spec):
    spec = TYPES["Deployment"].manifest(SYSTEM_NAMESPACE)["spec"] | spec
    return stored(TYPE_CONFIGS, "deployments.apps", status, spec, namespace=SYSTEM_NAMESPACE)


def view_of(objects, **more):
    return HostOverview(dict(objects), NOW, list(TYPES.values()), **more)


def needs(name):
    return {"dependsOn": [{"kind": DEPLOYMENTS.kind, "name": name}]}


def refused(name, used):
    message = f'deployments "{name}" is forbidden: exceeded quota: q, used: count={used}'
    return app(name, copy("a", message, "CreationFailed", "Failed"))


def unpullable(name, image="x:1", **more):
    return copy(name, f'cannot pull image "{image}"', reason="ImagePullBackOff", **more)


UNREACHED = copy("a", "timed out", "ClusterNotReady")
UNSCHEDULABLE = copy("a", reason="Unschedulable")
DENIED = 'x "y" is forbidden: User "z" cannot create resource'
HELD = copy("a", "would lose data", "RemovalHeld", reason="Data")
CANARY = [
    app(
        "web",
        unpullable("a", health="Failed"),
        copy("b", "waits", "WaitingForRollout"),
        reason="RolloutStopped",
        stalled=True,
        **DELIVERED,
    ),
    app("settings", reason="RolloutStopped", stalled=True, **DELIVERED),
    delivery("RolloutStopped"),
    delivery("DependencyNotReady", name="after", dependsOn=[{"name": "app"}]),
]
STOPPED = rollout("Stopped", a="Failed", b="Waiting")
IN_A_ROLLOUT = app("web", reason="RolloutProgressing", age=LONG, **DELIVERED)
ROLLING = delivery("Progressing", "Unknown", age=LONG)
CASES = {
    "dead members are one problem": (
        [dead("a"), dead("b"), app("x", UNREACHED), app("y", UNREACHED)],
        ["Critical ClusterNotReachable 2"],
    ),
    "a paused member": (
        [restricted("ReadOnly", "Paused"), app("x", copy("a", code="Paused"))],
        ["Warning Paused 1"],
    ),
    "a member that forbids writes": (
        [
            restricted("WriteForbidden", "WriteForbidden"),
            app("x", copy("a", DENIED, "CreationFailed", "Failed")),
            app("y", copy("a", DENIED, "UpdateFailed", "Failed")),
            refused("z", 1),
        ],
        ["Error WriteForbidden 2", "Error CreationFailed 1"],
    ),
    "a new member": ([member("a")], []),
    "a member that nobody probes": ([member("a", age=LONG)], ["Warning NotProbed 1"]),
    "one quota": ([refused("x", 1), refused("y", 2)], ["Error CreationFailed 2"]),
    "two images, the more common first": (
        [app("x", unpullable("a")), app("y", unpullable("a", "x:2"), unpullable("b", "x:2"))],
        ["Error ImagePullBackOff 2", "Error ImagePullBackOff 1"],
    ),
    "in progress": ([app("x", copy("a"), age=60)], []),
    "stuck": ([app("x", copy("a"), age=LONG)], ["Warning Progressing 1"]),
    "a node may yet come": ([app("x", UNSCHEDULABLE)], []),
    "no node came": ([app("x", UNSCHEDULABLE, age=60)], ["Error Unschedulable 1"]),
    "too few members": ([app("x", reason="TooFewMembers")], ["Warning TooFewMembers 1"]),
    "invalid": ([app("x", reason="InvalidName", stalled=True)], ["Error InvalidName 1"]),
    "a fresh edit": ([stored(DEPLOYMENTS, "x", {})], []),
    "an ignored edit": ([stored(DEPLOYMENTS, "x", {}, age=LONG)], ["Warning NotReported 1"]),
    "KubeFed's status": (
        [
            stored(DEPLOYMENTS, "x", {"observedGeneration": 1}, age=LONG),
            stored(
                DEPLOYMENTS,
                "y",
                {
                    "observedGeneration": 1,
                    "conditions": [{"type": "Propagation", "reason": "CheckClusters"}],
                    "clusters": [{"name": "a"}, {"name": "b", "status": "CreationFailed"}],
                },
            ),
        ],
        ["Error CreationFailed 1"],
    ),
    "a stuck deletion": (
        [app("x", age=LONG, deletionTimestamp=ago(LONG), finalizers=["f"])],
        ["Warning Deleting 1"],
    ),
    "dependants join their cause": (
        [
            app("x", copy("a", code="WaitingForDependency"), spec=needs("y")),
            app("y", copy("a", code="DependencyFailed", health="Failed"), spec=needs("z")),
            app("z", unpullable("a")),
        ],
        ["Error ImagePullBackOff 3"],
    ),
    "a held prune": (
        [app("x", HELD, **DELIVERED), delivery("PruneFailed")],
        ["Warning RemovalHeld 1"],
    ),
    "a canary's image": ([*CANARY, STOPPED], ["Error ImagePullBackOff 1"]),
    "a stop outlasts its cause": ([*CANARY[1:], STOPPED], ["Error RolloutStopped 2"]),
    "an older revision fails behind a rollout": (
        [app("x", behind(health="Failed", reason="UpdateFailed", message="no"))],
        ["Error UpdateFailed 1"],
    ),
    "an older revision's pods cannot run": (
        [app("x", behind(health="Progressing", reason="CrashLoopBackOff", message="exits"))],
        ["Error CrashLoopBackOff 1"],
    ),
    "an older revision starts": ([app("x", behind(health="Progressing", reason="Slow"))], []),
    "a long soak": ([IN_A_ROLLOUT, ROLLING, rollout("Progressing")], []),
    "an approval": ([ROLLING, rollout("AwaitingApproval")], ["Warning RolloutAwaitingApproval 1"]),
    "a pause": ([ROLLING, rollout("Paused")], ["Warning RolloutPaused 1"]),
    "a stuck delivery": ([ROLLING], ["Warning Progressing 1"]),
    "a wrong branch is not its objects' fault": (
        [delivery("ArtifactFailed"), app("x", HELD, **DELIVERED)],
        ["Error ArtifactFailed 1", "Warning RemovalHeld 1"],
    ),
    "a suspended delivery": ([delivery("ArtifactFailed", suspend=True)], []),
    "deliveries in a circle": (
        [delivery("DependencyNotReady", age=LONG, dependsOn=[{"name": "app"}])],
        ["Warning DependencyNotReady 1"],
    ),
    "an invalid policy": ([policy("Invalid")], ["Error Invalid 1"]),
    "a policy's members": (
        [
            dead("a"),
            policy(
                "CheckClusters",
                {"name": "a", "state": "Retrying"},
                {"name": "b", "state": "OverLimit"},
                {"name": "c", "state": "Done"},
            ),
        ],
        ["Critical ClusterNotReachable 1", "Error CleanupOverLimit 1"],
    ),
    "a preference": ([preference("TargetNotFound")], ["Warning TargetNotFound 1"]),
    "replicas on the move": ([preference(MOVING)], []),
    "replicas over a quota": ([preference(REFUSED), refused("x", 1)], ["Error CreationFailed 1"]),
    "a type that does not run explains its objects": (
        [
            type_config({"propagationController": "NotRunning", "message": "cannot watch"}),
            stored(DEPLOYMENTS, "x", {}, age=LONG),
        ],
        ["Error TypeNotRunning 1"],
    ),
    "an unused type is disabled": ([type_config({}, propagation="Disabled")], []),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_problems(objects, expected):
    found = find_problems(view_of(objects))
    assert [f"{each.severity} {each.reason} {each.count}" for each in found] == expected


def test_a_stopped_canary_is_told_with_its_cause_and_its_cure():
    view = view_of([*CANARY, STOPPED], system_namespace="fed")
    arguments = "fleetkustomization/app -n shop --kubefed-namespace fed '--context=a b'"
    assert list(report(view, find_problems(view, ["--context=a b"]))) == [
        "ERROR ImagePullBackOff (1 copy in 1 member)",
        '  Cause:   cannot pull image "x:1"',
        "  Effect:  stopped the rollout of FleetKustomization shop/app in wave canary",
        "  Members: a",
        "  Objects: FleetKustomization shop/after, FleetKustomization shop/app, "
        "FederatedDeployment shop/web",
        f"  Next:    kubefedctl rollout undo {arguments}",
        f"  Or:      kubefedctl rollout status {arguments}",
    ]


def test_no_undo_is_suggested_without_a_release_to_return_to():
    (problem,) = find_problems(view_of([*CANARY, rollout("Stopped", healthy=False, a="Failed")]))
    assert problem.commands == ["kubefedctl rollout status fleetkustomization/app -n shop"]


def test_a_dead_controller_comes_first_and_explains_what_is_pending():
    objects = [dead("a"), dead("b"), app("x", copy("c"), age=LONG)]
    view = view_of(objects, liveness=Liveness((Outage(Shard(), "lease", "gone"),)))
    assert [p.reason for p in find_problems(view)] == ["NoController", "ClusterNotReachable"]


def test_a_dead_shard_affects_only_its_namespaces():
    shard = split(2, SYSTEM_NAMESPACE)[1]
    objects = [app("x", namespace=f"team{n}") for n in range(20)]
    (problem,) = find_problems(view_of(objects, liveness=Liveness((Outage(shard, "l", "gone"),))))
    assert problem.objects == {ref for ref, _ in objects if shard.owns(ref[1].namespace)}


def test_one_namespace_hears_only_of_members_that_it_uses():
    view = view_of([dead("b")], namespace="shop")
    (line,) = report(view, find_problems(view))
    assert line.startswith("Nothing needs attention in namespace shop")


def test_a_members_words_stay_on_their_line():
    view = view_of([app("x", copy("a", "\x1b[2J\n  Next:    rm", health="Failed"))])
    lines = list(report(view, find_problems(view)))
    assert all(line.isprintable() for line in lines)
    assert lines[1] == r"  Cause:   \x1b[2J\n  Next:    rm"


def test_a_view_keeps_no_secret():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    spec = {"template": {"data": "hunter2"}, "overrides": ["hunter2"], "proxyURL": "hunter2"}
    assert "hunter2" not in str(stored(DEPLOYMENTS, "x", {}, spec, annotations=applied))


@pytest.mark.parametrize(("draining", "count"), [("true", 1), ("false", 0)])
def test_what_cannot_leave_is_a_problem_during_a_drain(draining, count):
    ready = condition("Ready", True, "Healthy")
    status = {"observedGeneration": 1, "conditions": [ready], "warnings": ["cannot leave a: data"]}
    objects = [
        member("a", ready, annotations={"kubefed.io/draining": draining}),
        stored(DEPLOYMENTS, "db", status),
    ]
    found = [(each.cause, each.commands) for each in find_problems(view_of(objects))]
    assert found == count * [("the drain of a is stuck: data", ["kubefedctl drain a --dry-run"])]


@pytest.mark.parametrize(("warning", "count"), [(f"{ORPHANED_COPY}b", 1), ("is not propagated", 0)])
def test_an_orphaned_copy_is_a_problem_though_its_object_is_ready(warning, count):
    ready = condition("Ready", True, "Healthy")
    status = {"observedGeneration": 1, "conditions": [ready], "warnings": [warning]}
    found = find_problems(view_of([stored(DEPLOYMENTS, name, status) for name in "xy"]))
    assert [(each.cause, len(each.objects)) for each in found] == count * [(warning, 2)]


def test_pods_that_cannot_run_lead_to_their_members_events():
    [problem] = find_problems(view_of([app("x", copy("a", "exits", reason="CrashLoopBackOff"))]))
    assert problem.commands[1:] == ["kubefedctl get events -n shop --cluster a"]


def test_a_shared_problem_has_the_commands_of_the_object_that_was_named():
    view = view_of([app(name, copy("a", "no", health="Failed")) for name in "xy"])
    [problem] = find_problems(view, named={(DEPLOYMENTS, Key("shop", "y"))})
    assert problem.commands == ["kubefedctl status federateddeployment/y -n shop"]


def test_what_stops_a_rollout_outranks_what_has_more_copies():
    others = [app(name, unpullable("b", "y:1")) for name in "def"]
    first, second = find_problems(view_of([*others, *CANARY, STOPPED]))
    assert (bool(first.effects), first.count, second.count) == (True, 1, 3)
