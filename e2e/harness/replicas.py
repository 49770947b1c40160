"""Controllers that elect leaders, in place of the fleet's own."""

import asyncio
import os
import re
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from e2e.harness.commands import Fork, fork_controller
from e2e.harness.fleet import Controller, system
from e2e.harness.waiting import TIMEOUT, eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.kube.builtin import LEASES
from kubefed_py.objects import Key
from kubefed_py.sandbox.state import SandboxState

SHORT = {"leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "500ms"}
# Longer than any test waits, so only a release that is watched for can end it.
ENDLESS = {"leaseDuration": "1h", "renewDeadline": "50m", "retryPeriod": "20m"}


@dataclass
class Replica(Controller):
    process: asyncio.subprocess.Process | Fork
    log_file: Path

    async def leads(self):
        """The name of the Lease that it writes under, if any."""
        gauge = r'leader_election_master_status\{name="(.*)"\} 1'
        return "".join(re.findall(gauge, await self.fetch("metrics", "/metrics")))

    async def exit_code(self):
        return await asyncio.wait_for(self.process.wait(), TIMEOUT)

    def log(self):
        return self.log_file.read_text()


async def _spawn(command, file, env):
    with file.open("ab") as log:
        return await asyncio.create_subprocess_exec(*command, stderr=log, env=os.environ | env)


@asynccontextmanager
async def replicas(fleet, folder, timings, *, forked=True):
    """Gives a function that starts one, by name and with more flags, and awaits its readiness."""
    config, started = system(names.CONFIG_NAME), []
    before = (await fleet.host.get(CONFIGS, config))["spec"].get("leaderElect")

    async def start(name, *flags):
        ports, file = SandboxState.new(0).ports, folder / f"{name}.log"
        command = [each for each in fleet.controller.command if each != "--leader-elect=false"]
        command += [f"--{each}-addr=127.0.0.1:{ports[each]}" for each in ("healthz", "metrics")]
        launch = fork_controller if forked else _spawn
        process = await launch([*command, *flags], file, {"POD_NAME": name})
        started.append(replica := Replica(None, command, ports, process, file))
        await eventually(lambda: replica.fetch("healthz", "/readyz"))
        return replica

    async with fleet.controller.stopped():
        await fleet.host.patch(CONFIGS, config, {"spec": {"leaderElect": timings}})
        try:
            yield start
        finally:
            for replica in started:
                with suppress(ProcessLookupError):
                    replica.process.kill()
                await replica.exit_code()
                print(replica.log())
            for lease in await fleet.host.items(LEASES, names.SYSTEM_NAMESPACE):
                await fleet.host.delete(LEASES, Key.of(lease))
            forget = {"metadata": {"annotations": {names.SHARD_NOTES_ANNOTATION: None}}}
            for member in fleet.joined:
                await fleet.host.patch(CLUSTERS, system(member.name), forget)
            await fleet.host.patch(CONFIGS, config, {"spec": {"leaderElect": before}})
    assert not any("Traceback" in replica.log() for replica in started)
