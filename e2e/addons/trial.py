"""One add-on's install, upgrade and removal, on the fleet and in the spare cluster."""

import asyncio
import json
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from e2e.addons.snapshots import WHOLE, differences, leaves, name_of, snapshot
from e2e.addons.spare import DIALLING
from e2e.harness.cluster import Cluster
from e2e.harness.fleet import Fleet
from e2e.harness.waiting import eventually
from kubefed_py.delivery.results import current_condition
from kubefed_py.manifests.writer import to_yaml

STEP_SECONDS = 300
_SETTLING_SECONDS = 30
# Patterns for "KIND NAME: PATH". Every add-on may differ in these.
USUAL = (
    r".*: metadata\.labels\.kubefed\.io/managed",
    r".*: metadata\.annotations\.kubefed\.io/(hash|tracking-id|written-for)",
    r".*: metadata\.ownerReferences\.\d+\.uid",
    r"Service .*: spec\.(clusterIP|clusterIPs\.0|ports\.\d+\.nodePort)",
    r"Secret .*/sh\.helm\.release\.v1\..*: \(the object\)",
)
# Kubernetes makes or changes these by itself, so `diff` does not list them.
_CONSEQUENCES = re.compile(
    r"ReplicaSet .*|ControllerRevision .*|ClusterRole (admin|edit|view)|APIService v\w+\..*"
    r"|ServiceAccount .*/default|ConfigMap .*/kube-root-ca\.crt"
)
_UNSHOWN = re.compile(r"metadata\.annotations\.(kubefed\.io/hash|deployment\.kubernetes\.io/.*)")


@dataclass
class Trial:
    """Takes the steps, and checks `diff` and the members at each."""

    fleet: Fleet
    spare: Cluster
    file: Path
    """Where the delivery's manifest is written. A source in Git must have it in its checkout."""
    expected: tuple = ()
    """More patterns like `USUAL`, which hold until the removal."""
    jobs: tuple = ()
    """The Jobs that each step runs, which are gone when it ends."""
    before: dict = field(default_factory=dict)
    """How each member differed from the spare before the install."""
    problems: list = field(default_factory=list)

    async def run(self, steps, tool):
        """`steps` yields each version's delivery, and its files for `tool` in the spare."""
        self.before = await self._differences()
        step = "install"
        async for delivery, files in steps:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.write_text(to_yaml(delivery))
            await self._deliver(step)
            await self._timed(f"{step} in the spare", tool.apply(files))
            await self._compare(step, *USUAL, *self.expected)
            step = "upgrade"
        deletion = ("delete", "-f", self.file, f"--timeout={STEP_SECONDS}s")
        await self._timed("removal", self.fleet.host.kubectl(*deletion))
        await self._timed("removal in the spare", tool.remove())
        await self._compare("removal", *USUAL)
        assert not self.problems, "\n".join(self.problems)

    async def _deliver(self, step):
        old = await self._members()
        changes = await self._timed(f"diff before the {step}", self._diff())
        assert changes
        assert not [each for each in changes if each["kind"] in DIALLING]
        await self._timed(step, self._apply())
        new = await self._members()
        for member in old:
            shown = [each for each in changes if member in each["clusters"]]
            self._check_diff(f"{step}, {member}", shown, old[member], new[member])
        if left := await self._diff():
            self.problems.append(f"diff after the {step}: {left}")

    async def _apply(self):
        async def ready():
            obj = json.loads((await self.fleet.host.kubectl("get", "-f", self.file, "-ojson")).out)
            assert current_condition(obj, "Ready").get("status") == "True", obj.get("status")

        await self.fleet.host.kubectl("apply", "-f", self.file)
        await eventually(ready, STEP_SECONDS)

    async def _diff(self):
        result = await self.fleet.kubefedctl("diff", "-f", self.file, "-ojson", check=False)
        assert result.code in (0, 1), result
        report = json.loads(result.out)
        print("diff:", report["summary"])
        return [each for each in report["changes"] if each["effect"] != "warned"]

    def _check_diff(self, where, shown, old, new):
        """Note what `diff` showed and did not happen, and the reverse."""
        happened, values = {}, defaultdict(set)
        for (name, path), (_, after) in differences(old, new).items():
            if path == WHOLE:
                happened[name] = "created" if after else "removed"
            elif not _UNSHOWN.fullmatch(path):
                happened[name] = "changed"
                if after not in (None, *old[name].values()):
                    values[name].add(str(after))
        happened = {k: v for k, v in happened.items() if not _CONSEQUENCES.fullmatch(k)}
        foreseen = dict.fromkeys(self.jobs)
        happened |= dict.fromkeys(self.jobs, "created")
        for change in shown:
            name = name_of(change["kind"], change["namespace"], change["name"])
            if change["effect"] != "pruned":
                foreseen[name] = change["effect"]
            after = [each.get("after") for each in change["fields"]]
            if missed := values[name] - {str(value) for _, value in leaves(after)}:
                self.problems.append(f"diff of the {where}: {name} also got {missed}")
        for name in foreseen.keys() | happened.keys():
            if (said := foreseen.get(name)) != (was := happened.get(name)):
                self.problems.append(f"diff of the {where}: {name} was {was}, not {said}")

    async def _compare(self, step, *patterns):
        """Note where a member differs from the spare, other than by `patterns`, and print all."""
        allowed, found = re.compile("|".join(patterns)), {}

        async def equal():
            found.clear()
            for member, now in (await self._differences()).items():
                found.update({key: now[key] for key in now.keys() - self.before[member].keys()})
            assert not unexpected()

        def unexpected():
            return sorted(key for key in found if not allowed.fullmatch(": ".join(key)))

        with suppress(AssertionError):  # Kubernetes' controllers may still be at work
            await eventually(equal, _SETTLING_SECONDS)
        self.problems += [f"after the {step}: {key} is {found[key]}" for key in unexpected()]
        counts = Counter(name if path == WHOLE else path for name, path in found)
        print(f"after the {step}, members differ from the spare in:")
        for what, count in sorted(counts.items()):
            print(f"  {count:3} {what}")

    async def _members(self):
        members = self.fleet.members
        found = await asyncio.gather(*map(snapshot, members))
        return {member.name: each for member, each in zip(members, found, strict=True)}

    async def _differences(self):
        spare = await snapshot(self.spare)
        return {name: differences(each, spare) for name, each in (await self._members()).items()}

    async def _timed(self, what, work):
        began = time.monotonic()
        result = await work
        print(f"{what}: {time.monotonic() - began:.1f} s")
        return result
