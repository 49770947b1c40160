"""Asking an API server what an account may do."""

from kubefed_py.kube.client import Client
from kubefed_py.objects import Json, Key, Resource, dig

_REVIEWS = "authorization.k8s.io"
_OWN = Resource(_REVIEWS, "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", False)
_ANOTHERS = Resource(_REVIEWS, "v1", "subjectaccessreviews", "SubjectAccessReview", False)


async def may(client: Client, account: Key | None, verb: str, resource: Resource, key: Key) -> bool:
    """Whether a ServiceAccount, or else the client, has this right."""
    review, subject = _OWN, Json()
    if account:
        group = "system:serviceaccounts"
        groups = [group, f"{group}:{account.namespace}", "system:authenticated"]
        user = f"system:serviceaccount:{account.namespace}:{account.name}"
        review, subject = _ANOTHERS, {"user": user, "groups": groups}
    asked = {"verb": verb, "group": resource.group, "resource": resource.plural}
    spec = subject | {"resourceAttributes": asked | {"namespace": key.namespace, "name": key.name}}
    answer = await client.create(review, review.manifest(Key("", ""), spec=spec))
    return bool(dig(answer, "status", "allowed"))
