"""Follows which APIs a member serves."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress

from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import survey
from kubefed_py.kube.errors import RequestError

_PERIOD = 60


async def follow_apis(client: Client, report: Callable[[tuple[str, ...]], None]) -> None:
    while True:
        with suppress(RequestError):
            served = [each.resource for each in (await survey(client)).served]
            found = {each.api_version for each in served}
            report(tuple(sorted(found | {f"{each.api_version}/{each.kind}" for each in served})))
        await asyncio.sleep(_PERIOD * random.uniform(0.9, 1.1))
