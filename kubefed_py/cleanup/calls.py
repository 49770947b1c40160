"""The requests that a policy may make, and the right that each one needs."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.objects import Json

# No `%`, no empty step and no dots alone, so a server reads the path exactly as it is read here.
_STEP = r"[A-Za-z0-9_:@][-A-Za-z0-9_:@.]*+"
_RESOURCE = re.compile(
    rf"/(?:api|apis/(?P<group>{_STEP}))/{_STEP}(?:/namespaces/(?P<namespace>{_STEP}))?"
    rf"/(?!(?:watch|proxy|status|finalize)(?:/|$))(?P<plural>{_STEP})"
    rf"(?:/(?P<name>{_STEP})(?:/(?P<subresource>status|scale))?)?"
)
_DISCOVERY = re.compile(rf"/version|/api(?:/{_STEP})?|/apis(?:/{_STEP}){{0,2}}")
_PARAMETERS = ("labelSelector", "fieldSelector", "limit")
_REVIEWS = ("subjectaccessreviews", "localsubjectaccessreviews")
_LONGEST = 2048


class Right(NamedTuple):
    """An RBAC permission, with the fields of a SubjectAccessReview's `resourceAttributes`."""

    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        what = f"{self.resource}.{self.group}" if self.group else self.resource
        if self.subresource:
            what += f"/{self.subresource}"
        place = f"in namespace {self.namespace}" if self.namespace else "cluster-wide"
        return f"{self.verb} {what} {place}"


class ApiRequest(NamedTuple):
    """A request that a policy's context makes of a cluster's API."""

    path: str
    parameters: dict[str, str]
    body: Json | None
    right: Right | None
    """None for discovery, which every account may read."""

    @classmethod
    def read(cls, url_path: Any, body: Json | None, fence: str) -> "ApiRequest":
        """Return the request for an `apiCall`, or raise if a policy may not make it.

        With a body it is a POST. `fence` is the only namespace that it may reach, if any.
        """
        if not isinstance(url_path, str) or len(url_path) > _LONGEST:
            raise PolicyEvaluationError(f"urlPath must be text of up to {_LONGEST} characters")
        path, _, query = url_path.partition("?")
        path = path.removesuffix("/")
        parameters = dict(parse_qsl(query))
        if not parameters.keys() <= set(_PARAMETERS):
            raise PolicyEvaluationError(
                f"the query of urlPath may hold only {', '.join(_PARAMETERS)}"
            )
        if not re.fullmatch("[0-9]{1,9}", parameters.get("limit", "0")):
            raise PolicyEvaluationError("the limit in urlPath must be a whole number")
        if body is None and _DISCOVERY.fullmatch(path):
            return cls(path, parameters, None, None)
        if not (found := _RESOURCE.fullmatch(path)):
            raise PolicyEvaluationError(
                "urlPath must name a list or an object, such as /api/v1/namespaces/a"
            )
        group, namespace, plural, name, subresource = found.groups("")
        if plural == "namespaces" and not (group or namespace):
            namespace = name
        if fence and namespace != fence:
            raise PolicyEvaluationError(f"urlPath must stay in namespace {fence}")
        if body is not None and not (group == "authorization.k8s.io" and plural in _REVIEWS):
            raise PolicyEvaluationError(
                f"a policy only reads, so it may POST only {' and '.join(_REVIEWS)}"
            )
        verb = "get" if name else "list"
        if body is not None:
            verb = "create"
        return cls(path, parameters, body, Right(verb, group, plural, namespace, name, subresource))
