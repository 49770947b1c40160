"""`status --problems`, and what commands say when no controller is alive."""

import asyncio
import json
import shlex
from contextlib import aclosing
from signal import SIGCONT, SIGSTOP

from e2e.harness.delivery import config_map, deployment, tenant_in
from e2e.harness.federated import on
from e2e.harness.fleet import system
from e2e.harness.removals import add_claim, held_for, many
from e2e.harness.templates import workload
from e2e.harness.waiting import TIMEOUT, eventually
from e2e.test_tenant_checks import kubeconfig_with
from kubefed_py.admin.plane import connect
from kubefed_py.api.names import HEARTBEAT_LEASE_NAME, KUBEFED_LOCK
from kubefed_py.kube.builtin import LEASES
from kubefed_py.objects import Key, Resource
from kubefed_py.problems.reading import follow_view
from kubefed_py.sandbox.layout import CONTROLLER

QUOTAS = Resource("", "v1", "resourcequotas", "ResourceQuota")
CANARY = {"name": "canary", "clusterSelector": {"matchLabels": {"wave": "canary"}}}
BRIEF_LEASE = {"leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "500ms"}


async def problems(fleet, *arguments, naming=()):
    """Wait until there is just one problem for each of these words, and return their lines."""

    async def check():
        out = (await fleet.kubefedctl("status", "--problems", *arguments)).out
        found = [] if out.startswith("Nothing needs attention") else out.strip().split("\n\n")
        assert len(found) == len(naming), out
        by_word = {word: [each for each in found if word in each] for word in naming}
        assert all(len(each) == 1 for each in by_word.values()), out
        print(out)
        return [each.splitlines() for (each,) in by_word.values()]

    return await eventually(check)


async def type_next(fleet, lines):
    """Run the command that a problem suggests, and return its output."""
    (command,) = [line.partition("Next:")[2] for line in lines if "Next:" in line]
    program, *arguments = shlex.split(command)
    run = {"kubefedctl": fleet.kubefedctl, "kubectl": fleet.host.kubectl}[program]
    return (await run(*arguments)).out


async def test_each_fault_is_named_once_with_a_command_that_works(fleet, namespace, tmp_path):
    first, second, _ = fleet.members
    here = ("-n", namespace)
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        spec = {"placement": on(first, second), "wait": True, "rollout": {"waves": [CANARY]}}
        files = {"app.yaml": [deployment("shop", "nginx:1"), config_map("settings")]}
        async with fleet.labelled({first: {"wave": "canary"}}):
            repository, delivery = await tenant.deliver(files, **spec)
            await delivery.reports()
            await problems(fleet, *here)
            await fleet.kubefedctl("status", "--problems", "--exit-code", *here)

            await repository.commit({"app.yaml": [deployment("shop", "nginx:broken")]})
            await delivery.edit(rollout={"progressDeadline": "2s"})
            await tenant.create("typo", git={"url": repository.url, "ref": {"branch": "mian"}})
            crashing = workload(1, image="nginx:crash-42")
            await fleet.create(
                "Deployment", tenant.key("crash"), template=crashing, placement=on(first, second)
            )
            full = await fleet.namespace(on(first))
            await full.propagated(first)
            home = full.key.name
            await first.create(
                QUOTAS, QUOTAS.manifest(Key(home, "none"), spec={"hard": {"pods": "0"}})
            )
            await first.has(QUOTAS, Key(home, "none"), {"status/hard/pods": "0"})
            await fleet.create(
                "Deployment", Key(home, "big"), template=workload(1), placement=on(first)
            )
            precious = await fleet.namespace(on(first))
            await precious.propagated(first)
            await add_claim(first, Key(precious.key.name, "data"))
            await precious.edit(placement=on())
            await held_for(precious, first, "Data")

            words = ("stopped the rollout", "CrashLoopBackOff (2 copies in 2 members)", "mian")
            image, crash, branch = await problems(fleet, *here, naming=words)
            (quota,) = await problems(fleet, "-n", home, naming=["exceeded quota"])
            (held,) = await problems(fleet, f"ns/{precious.key.name}", naming=["RemovalHeld"])
            assert "nginx:broken" in image[1]
            assert "code 42" in crash[1]
            assert "code 42" in await type_next(fleet, crash)
            assert "mian" in await type_next(fleet, branch)
            assert "exceeded quota" in await type_next(fleet, quota)
            assert "PersistentVolumeClaim data" in await type_next(fleet, held)

            table = (await fleet.kubefedctl("status", "-A")).out
            assert [namespace, "FleetKustomization/typo", "ArtifactFailed", "Failed"] in [
                line.split()[:4] for line in table.splitlines()
            ]
            listed = await fleet.kubefedctl(
                "status", "--problems", "--exit-code", "-ojson", check=False
            )
            assert listed.code == 2
            homes = {obj["namespace"] for each in json.loads(listed.out) for obj in each["objects"]}
            assert homes >= {namespace, home, precious.key.name}

            assert (await type_next(fleet, image)).startswith("Undone")


async def test_a_dead_member_with_300_copies_takes_under_ten_lines(fleet, namespace):
    member = fleet.members[2]
    async with fleet.frozen(member):
        await fleet.readiness(member, ready=False)
        await many(fleet, namespace, 299, on(member))
        (lines,) = await problems(fleet, "-n", namespace, naming=["(300 copies in 1 member)"])
        assert len(lines) < 10
        assert f"{member.name} is not ready" in lines[1]
        assert member.name in await type_next(fleet, lines)
        out = (await fleet.kubefedctl("status", "-n", namespace)).out
        assert len(out.partition("\n\n")[2].splitlines()) == 2


async def test_a_frozen_controller_is_named_also_to_a_tenant(fleet, namespace, tmp_path):
    first = fleet.members[0]
    await fleet.kubefedctl("init", "--tenant-roles")
    as_tenant = await kubeconfig_with(fleet, namespace, "view", tmp_path)
    obj = await fleet.create(
        "Deployment", Key(namespace, "web"), template=workload(2), placement=on(first)
    )
    wait = ("wait", "deploy/web", as_tenant)
    async with (
        fleet.configured({"leaderElect": BRIEF_LEASE}),
        connect(tmp_path / "view") as plane,
        aclosing(follow_view(plane)) as updates,
    ):

        async def seen(is_awaited):
            async with asyncio.timeout(TIMEOUT):
                while not is_awaited(update := await anext(updates)):
                    pass
            return update

        await fleet.kubefedctl(*wait)
        view = (await anext(updates)).view
        assert (view.namespace, len(view.members)) == (namespace, len(fleet.joined))
        assert {key.namespace for _, key in view.federated} == {namespace}

        process = fleet.controller.processes.find(CONTROLLER)
        process.send_signal(SIGSTOP)
        try:
            await seen(lambda update: update.view.liveness.outages)
            for who in (as_tenant, f"-n={namespace}"):
                (lines,) = await problems(fleet, who, naming=["no controller is alive"])
                assert HEARTBEAT_LEASE_NAME in await type_next(fleet, lines)
            shown = await fleet.kubefedctl("status", "deploy", as_tenant)
            assert shown.out.split()[-3:] == ["Unknown"] * 3
            (warning,) = shown.err.splitlines()
            assert "no controller is alive" in warning
            refused = await fleet.kubefedctl(*wait, "--timeout=1s", check=False)
            assert refused.code == 255
            assert "no controller is alive" in refused.err
            await obj.annotate({"touched": "yes"})
            await seen(lambda update: (obj.kind.federated, obj.key) in update.changed)

            # After a return to KubeFed, our Lease lapses and means nothing.
            lock, record = system(KUBEFED_LOCK), {"holderIdentity": "kubefed"}
            await fleet.host.create(LEASES, LEASES.manifest(lock, spec=record))
            try:
                listed = await fleet.kubefedctl("status", "--problems", "-n", namespace)
            finally:
                await fleet.host.delete(LEASES, lock)
            assert listed.out.startswith("Nothing needs attention")
            assert listed.err.startswith("cannot tell whether a controller is alive: KubeFed")
        finally:
            process.send_signal(SIGCONT)
        await fleet.kubefedctl(*wait)
