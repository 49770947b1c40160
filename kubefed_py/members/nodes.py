"""Follows a member's region and zones."""

import asyncio
import random
from collections.abc import Callable

from kubefed_py.kube.builtin import NODES
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ForbiddenError, InvalidReplyError, RequestError
from kubefed_py.status.cluster import Topology, topology

_PERIOD = 600
_RETRY = 60
# The member is not ready meanwhile.
_RETRY_INVALID = 5
_TIMEOUT = 60
_LONGEST_LABEL = 63


async def survey(client: Client, report: Callable[[Topology | None, str | None], None]) -> None:
    """Report each attempt: the topology if it was learnt, and the cause if the reply was invalid.

    Nodes are many and busy, and zones seldom change, so this lists instead of watching.
    """
    while True:
        wait, found, invalid = _PERIOD, None, None
        try:
            found = await _locate(client)
        except InvalidReplyError as error:
            wait, invalid = _RETRY_INVALID, f"cannot list nodes: {error}"
        except ForbiddenError:
            pass  # a namespaced control plane may not list nodes, and is none the worse for it
        except (RequestError, TimeoutError):
            wait = _RETRY
        report(found, invalid)
        await asyncio.sleep(wait * random.uniform(0.9, 1.1))


async def _locate(client: Client) -> Topology:
    async with asyncio.timeout(_TIMEOUT):
        pages = client.pages(NODES, metadata_only=True)
        labels = [n["metadata"].get("labels") or {} async for p in pages for n in p["items"]]
    found = topology(labels)
    # The host would refuse the member's whole status for a huge one.
    if any(len(value) > _LONGEST_LABEL for value in (found.region or "", *found.zones)):
        raise InvalidReplyError(client.transport.server)
    return found
