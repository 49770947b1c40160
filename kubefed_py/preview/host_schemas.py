"""Refusing the fields of the input that the host would drop."""

from collections import defaultdict

from kubefed_py.api import crd_upgrade, names
from kubefed_py.api.model import Problem
from kubefed_py.fields.schema import Schema, Violation, ViolationType
from kubefed_py.kube.client import Client
from kubefed_py.kube.discovery import published_schemas
from kubefed_py.manifests.reader import Document
from kubefed_py.objects import Resource, group_of, version_of
from kubefed_py.preview.scenario import Edits
from kubefed_py.preview.schemas import federated_schema

_OUTDATED = f"the host would drop it, as its CRD is outdated; {crd_upgrade.CURE}"


async def refuse_dropped(client: Client, edits: Edits) -> None:
    """Add an error for each field that is misplaced, or newer than the host's CRD."""
    federated = {id(document): kind for (kind, _), document in edits.objects.items()}
    by_root: dict[str, list[tuple[Resource, Document]]] = defaultdict(list)
    for document in edits.manifests.documents:
        obj = document.obj
        if id(document) in federated or names.is_our_group(group_of(obj)):
            resource = Resource(group_of(obj), version_of(obj), "", obj["kind"])
            by_root[resource.root].append((resource, document))
    for root, documents in by_root.items():
        published = await published_schemas(client, root)
        hosts = {each: Schema.find(published, each) for each in dict(documents)}
        for resource, document in documents:
            kind = federated.get(id(document))
            ours = _unknown(document, federated_schema(kind)) if kind else []
            schema = hosts[resource]
            for violation in _unknown(document, schema) if schema else ours:
                same = next((each for each in ours if each.path == violation.path), None)
                problem = same.problem if same else _OUTDATED
                edits.manifests.refuse(document, Problem.at(violation.path, problem))


def _unknown(document: Document, schema: Schema) -> list[Violation]:
    content = {name: v for name, v in document.obj.items() if name not in ("metadata", "status")}
    return [each for each in schema.violations(content) if each.type is ViolationType.UNKNOWN]
