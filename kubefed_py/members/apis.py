"""Follows which APIs a member serves."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress

from kubefed_py.kube import discovery
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.status.apis import ServedApis

_PERIOD = 60
_RETRY = 10
_TIMEOUT = 60
# For a CRD to be established, and for the others of its release to follow.
_SETTLING = 2


async def follow_apis(
    client: Client, crd_written: asyncio.Event, report: Callable[[ServedApis], None]
) -> None:
    """Report what the member serves: at once, and then whenever that may have changed."""
    known = None
    while True:
        wait = _PERIOD
        crd_written.clear()
        try:
            async with asyncio.timeout(_TIMEOUT):
                # The tags come first, so that a change in between is seen the next time.
                tags = await discovery.etags(client, known)
                if tags is None or tags != known:
                    served, failed_groups = await discovery.survey(client)
                    report(ServedApis.of((each.resource for each in served), failed_groups))
                    known = tags
        except (RequestError, TimeoutError):
            wait = _RETRY
        with suppress(TimeoutError):
            await asyncio.wait_for(crd_written.wait(), wait * random.uniform(0.9, 1.1))
            await asyncio.sleep(_SETTLING)
