"""The shapes of an API server's replies, as far as we rely on them.

Replies are checked here once and then used as plain dicts. Otherwise a gateway's `{}` would read as
an empty list, and every reader would need its own checks.
"""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from kubefed_py.kube.errors import InvalidReplyError
from kubefed_py.kube.wire import ApiPath

Text = Annotated[str, Field(min_length=1)]
_Version = Annotated[str, Field(min_length=1, max_length=1024)]


class Reply(BaseModel):
    """A part of a reply. Fields that it does not name may hold anything."""

    model_config = ConfigDict(strict=True, alias_generator=to_camel, defer_build=True)


R = TypeVar("R", bound=Reply)


def check(shape: type[R], reply: object, server: str) -> R:
    """Return `reply` as a `shape`, or raise InvalidReplyError."""
    try:
        return shape.model_validate(reply)
    except ValidationError:
        raise InvalidReplyError(server) from None


class _ManagedFields(Reply):
    manager: str = ""
    api_version: str = ""
    fields_v1: dict[str, dict[str, Any] | None] | None = None


class _Metadata(Reply):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: Annotated[str, Field(max_length=1024)] = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    finalizers: list[str] | None = None
    owner_references: list[dict[str, Any]] | None = None
    managed_fields: list[_ManagedFields] | None = None


class _NamedMetadata(_Metadata):
    name: Text


class _StoredMetadata(_NamedMetadata):
    uid: Text
    resource_version: _Version


class Object(Reply):
    """Any object. A review has no name."""

    api_version: str = ""
    kind: str = ""
    metadata: _Metadata


class NamedObject(Object):
    """A dry run's result has no version, and what a server computes may have no UID."""

    metadata: _NamedMetadata


class StoredObject(Object):
    """Any object that a server has stored."""

    metadata: _StoredMetadata


class ListMetadata(Reply):
    """The version of a list, and the token for its next page."""

    resource_version: Annotated[str, Field(max_length=1024)] = ""
    token: str = Field("", alias="continue")


class ObjectList(Reply):
    """One page of a list."""

    kind: str = ""
    metadata: ListMetadata
    items: list[NamedObject] | None = None

    @model_validator(mode="after")
    def _is_a_list(self) -> Self:
        # Aggregated servers may leave out the version or empty items, and a CRD names its own kind.
        is_whole = self.metadata.resource_version and "items" in self.model_fields_set
        if not (is_whole or (self.kind.endswith("List") and self.kind != "List")):
            raise ValueError("not a list")
        return self


class Success(Reply):
    """The Status with which a server confirms a deletion."""

    kind: Literal["Status"]
    status: Literal["Success"]


class Bookmark(Reply):
    """A watch event that only gives a resourceVersion."""

    version: _Version = Field(validation_alias=AliasPath("metadata", "resourceVersion"))


class ApiVersions(Reply):
    """The reply to `/api`."""

    kind: Literal["APIVersions"]
    versions: list[str]


class _GroupVersion(Reply):
    version: str


class _Group(Reply):
    name: str
    versions: list[_GroupVersion] | None


class ApiGroupList(Reply):
    """The reply to `/apis`."""

    kind: Literal["APIGroupList"]
    groups: list[_Group]

    @property
    def versions(self) -> dict[str, list[str]]:
        """Each group's versions, best first."""
        return {group.name: [v.version for v in group.versions or ()] for group in self.groups}


class _Resource(Reply):
    name: str
    kind: str = ""
    namespaced: bool
    singular_name: str = ""
    short_names: list[str] | None = None
    verbs: list[str] | None = None


class ApiResourceList(Reply):
    """The types of one group and version."""

    kind: Literal["APIResourceList"]
    group_version: str
    resources: list[_Resource] | None


class _Schema(Reply):
    kinds: list[dict[str, str]] = Field([], alias="x-kubernetes-group-version-kind")
    properties: dict[str, dict[str, Any]] | None = None


class _Components(Reply):
    schemas: dict[str, _Schema] | None = None


class _OpenApi(Reply):
    openapi: str
    components: _Components | None = None


class _OpenApiV2(Reply):
    swagger: str
    definitions: dict[str, _Schema]


def shape_at(path: str) -> type[Reply]:
    """Return the shape of the reply to a GET of `path`."""
    parts = ApiPath.parse(path)
    if parts.plural:
        return NamedObject if parts.name else ObjectList
    if parts.version:
        return ApiResourceList
    if path == "/openapi/v2":
        return _OpenApiV2
    return _OpenApi if path.startswith("/openapi/v3/") else Reply
