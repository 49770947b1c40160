"""Telling an API server's own 404 from that of a gateway before it.

Callers take a 404 for absence, and drop finalizers on it. The server's NotFound for an object names
that object. For a type that it does not serve, it answers just as a gateway would, so discovery
must confirm that. Discovery's answer is never kept: a CRD may be installed at any moment.
"""

from collections.abc import Awaitable, Callable

from kubefed_py.kube.errors import ApiError, InvalidReplyError
from kubefed_py.kube.paths import ApiPath
from kubefed_py.kube.replies import ApiGroupList, ApiResourceList, ApiVersions, check

Get = Callable[[str], Awaitable[object]]


def names_target(error: ApiError, target: ApiPath) -> bool:
    """Whether `error` is a NotFound for the object that was asked for, or for its namespace."""
    kind, name = error.details.get("kind"), error.details.get("name")
    if error.reason != "NotFound" or not name:
        return False
    return name == target.name or (kind, name) == ("namespaces", target.namespace)


async def is_served(target: ApiPath, get: Get, server: str) -> bool:
    """Whether discovery lists the group, version and resource that `target` names, if any.

    The list of groups comes first. It settles the usual case, a missing CRD, in one small request.
    """
    if target.group:
        groups = check(ApiGroupList, await get("/apis"), server).groups
        versions = [v.version for g in groups if g.name == target.group for v in g.versions or ()]
    else:
        versions = check(ApiVersions, await get("/api"), server).versions
    if not target.version:
        return bool(versions)
    if target.version not in versions or not target.plural:
        return target.version in versions
    root = f"/apis/{target.group_version}" if target.group else f"/api/{target.version}"
    listed = check(ApiResourceList, await get(root), server)
    if listed.group_version != target.group_version:
        raise InvalidReplyError(server)
    wanted = f"{target.plural}/{target.subresource}".rstrip("/")
    return any(
        each.name == wanted and _fits_scope(target, namespaced=each.namespaced)
        for each in listed.resources or ()
    )


def _fits_scope(target: ApiPath, *, namespaced: bool) -> bool:
    return namespaced if target.namespace else not (namespaced and target.name)
