"""`validate`: checking files before they are applied. It has no I/O: schemas are passed in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import Problem, field_path
from kubefed_py.fields.schema import NoSchema, Schema, Schemas, Violation, ViolationType
from kubefed_py.manifests.reader import Diagnostic, Document, diagnose
from kubefed_py.objects import Json, Resource, dig, group_of, version_of
from kubefed_py.plan.placement import Fleet
from kubefed_py.plan.render import Copy
from kubefed_py.preview import checks
from kubefed_py.preview.origin import TEMPLATE, Origins
from kubefed_py.preview.scenario import Scenario
from kubefed_py.preview.schemas import ANY_KIND, LocalSchemas, federated_schema
from kubefed_py.preview.snapshot import Planned

_UNSERVED_VERSION = Violation(ViolationType.MISTYPED, ("apiVersion",))
_CRD = (CRDS.api_version, CRDS.kind)


class ValidationFinding(NamedTuple):
    """One error in the files, and the members for which it is one."""

    diagnostic: Diagnostic
    members: list[str]
    """Empty if it does not depend on the member."""

    def __str__(self) -> str:
        named = f"{', '.join(self.members)}: " if self.members else ""
        return str(replace(self.diagnostic, message=named + self.diagnostic.message))

    def to_json(self) -> Json:
        at = self.diagnostic
        return {"file": at.source, "line": at.line, "members": self.members, "message": at.message}


@dataclass(frozen=True)
class ValidationReport:
    """The result of `validate`."""

    findings: list[ValidationFinding]
    notes: list[str]
    """What was assumed, or left unchecked on purpose."""
    unreachable: Mapping[str, str] = field(default_factory=dict)
    """Why, by the name of the member."""

    @property
    def passes(self) -> bool:
        return not self.findings and not self.unreachable

    def to_json(self) -> Json:
        findings = [finding.to_json() for finding in self.findings]
        return {"findings": findings, "unreachable": dict(self.unreachable), "notes": self.notes}


def validate_offline(scenario: Scenario) -> ValidationReport:
    """Check the files against built-in schemas, and those of the CRDs among them."""
    validation = Validation.of(scenario)
    findings = validation.findings({})
    notes = ["offline: no member's schema was read, only built-in ones and CRDs in the input"]
    notes += validation.notes()
    if scenario.snapshot.fleet:
        notes += scenario.notes()
    else:
        notes.append(
            "offline: the input has no KubeFedCluster, so members' names, and the paths of "
            "overrides that depend on their labels, were not checked"
        )
    return ValidationReport(findings, notes)


class _RenderedCopy(NamedTuple):
    """A copy that is to be checked against its member's schema."""

    document: Document
    copy: Copy
    resource: Resource
    member: str | None
    """None for a sample."""


@dataclass
class Validation:
    """One run of the checks. It adds warnings to the scenario's manifests."""

    scenario: Scenario
    _found: dict[Diagnostic, set[str]] = field(default_factory=lambda: defaultdict(set))
    _copies: list[_RenderedCopy] = field(default_factory=list)
    _breaking_schema: set[tuple[str, tuple[str, str]]] = field(default_factory=set)
    """The `place` and `about` of what breaks the schemas of federated kinds."""
    _plain: list[Document] = field(default_factory=list)
    """The documents that are of no kind of ours."""
    _local: LocalSchemas = field(default_factory=LocalSchemas)
    _unchecked: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, scenario: Scenario) -> "Validation":
        """Return a validation that has done the checks that need no member."""
        validation = cls(scenario)
        edits, snapshot = scenario.edits, scenario.snapshot
        fleet = None if snapshot.offline and not snapshot.fleet else snapshot.fleet
        validation._check_documents()
        if fleet is not None:
            for document in edits.preferences.values():
                for failure in checks.check_preference(document.obj, fleet):
                    validation._add(diagnose(document, failure))
        for document, planned in scenario.plans():
            validation._check_object(document, planned, fleet)
        _warn_of_stored_targets(scenario)
        scenario.warn_of_idle_preferences()
        return validation

    def needs(self) -> dict[str, set[Resource]]:
        """Return the kinds and versions that each member would be sent."""
        needed = defaultdict(set)
        for rendered in self._copies:
            if rendered.member:
                needed[rendered.member].add(rendered.resource)
        return dict(needed)

    def findings(self, schemas: Mapping[str, Schemas]) -> list[ValidationFinding]:
        """Return all errors. A member that is not in `schemas` gets the built-in ones."""
        self._read_crds()
        for rendered in self._copies:
            self._check_copy(rendered, schemas)
        for document in self._plain:
            self._check_plain(document)
        ordered = sorted(self._found, key=lambda at: (at.source, at.line or 0))
        return [ValidationFinding(each, sorted(self._found[each])) for each in ordered]

    def notes(self) -> list[str]:
        """Return a note on each kind for which `findings` had no schema."""
        return [
            f"{kind} is not built in and has no CRD in the input, so only metadata was checked"
            for kind in sorted(self._unchecked)
        ]

    def _check_documents(self) -> None:
        """Check federated objects against their own schemas, and set plain objects aside."""
        edits = self.scenario.edits
        known = {*edits.types, *(kind for kind, _ in edits.objects)}
        kinds = {(kind.federated.api_version, kind.federated.kind): kind for kind in known}
        for document in edits.manifests.documents:
            obj = document.obj
            if kind := kinds.get((obj["apiVersion"], obj["kind"])):
                self._check_federated(document, federated_schema(kind))
            elif not names.is_our_group(group_of(obj)):
                self._plain.append(document)
        for error in edits.manifests.errors:
            self._add(error)

    def _check_object(self, document: Document, planned: Planned, fleet: Fleet | None) -> None:
        """Check one object's plan, and keep its copies until members' schemas are known."""
        snapshot = self.scenario.snapshot
        result = checks.check_object(document.obj, planned, fleet)
        for failure in (*result.failures, *checks.check_dependencies(planned, snapshot)):
            self._add(diagnose(document, failure))
        for member, (message, path) in result.unrendered.items():
            if path is None or path[:2] not in (TEMPLATE, ("spec", "overrides")):
                path = (*TEMPLATE, *(path or ()))  # rendering names the fields of the copy
            self._add(diagnose(document, Problem(message, path)), member)
        if fleet is None and (preference := snapshot.preference(planned.kind, planned.obj.key)):
            result.warnings += checks.preference_warnings(planned.obj, preference)
        for warning in dict.fromkeys(result.warnings):
            self.scenario.edits.manifests.warn(document, warning)
        samples = [(None, copy) for copy in result.samples]
        for name, copy in [*result.copies.items(), *samples]:
            resource = replace(copy.revision.target, version=version_of(copy.manifest()))
            self._copies.append(_RenderedCopy(document, copy, resource, name))

    def _read_crds(self) -> None:
        for document in self._plain:
            if (document.obj["apiVersion"], document.obj["kind"]) == _CRD:
                self._local.add_crd(document.obj)
        for _, copy, resource, member in self._copies:
            if (resource.api_version, resource.kind) == _CRD:
                self._local.add_crd(copy.manifest(), member)

    def _check_federated(self, document: Document, schema: Schema) -> None:
        for violation in schema.violations(document.obj):
            diagnostic = diagnose(document, Problem.at(violation.path, violation.problem))
            self._found[diagnostic] = set()
            if diagnostic.about:
                self._breaking_schema.add((diagnostic.place, diagnostic.about))

    def _check_plain(self, document: Document) -> None:
        obj = document.obj
        resource = Resource(group_of(obj), version_of(obj), "", obj["kind"])
        if schema := self._local.find(resource):
            written = {name: value for name, value in obj.items() if name != "status"}
            for violation, problem in _problems(written, resource, schema):
                self._add(diagnose(document, Problem.at(violation.path, problem)))

    def _check_copy(self, rendered: _RenderedCopy, schemas: Mapping[str, Schemas]) -> None:
        document, copy, resource, member = rendered
        problems = _problems(copy.manifest(), resource, self._schema(resource, member, schemas))
        if not problems:
            return
        origins = Origins(copy, document.obj)
        # A real member may get more overrides than a sample, and they may add what is missing.
        may_get_more = member is None and bool(dig(document.obj, "spec", "overrides"))
        # With no template, the rest may be in the object that the member already has.
        is_partial = may_get_more or not (copy.revision.has_template or member in schemas)
        for violation, problem in problems:
            path = origins.of(violation)
            is_made_up = member is None and path[-1] == "valueTemplate"
            if (is_partial and violation.type is ViolationType.MISSING) or is_made_up:
                continue
            subject = f"{resource.kind} {copy.revision.key.name}"
            message = f"{subject}: {field_path(violation.path)}: {problem}"
            self._add(Diagnostic(document.source, document.line(*path), message), member)

    def _schema(
        self, resource: Resource, member: str | None, schemas: Mapping[str, Schemas]
    ) -> Schema | NoSchema:
        """Return the schema of the input's CRD, or else the member's, or else the built-in one."""
        delivered = self._local.delivered(resource, member)
        published = schemas.get(member or "", {}).get(resource)
        if found := delivered or published or self._local.find(resource):
            return found
        self._unchecked.add(f"{resource.api_version} {resource.kind}")
        return NoSchema.NOT_PUBLISHED

    def _add(self, diagnostic: Diagnostic, member: str | None = None) -> None:
        # What breaks our schema also stops the controller's reading, which says the same again.
        if (diagnostic.place, diagnostic.about) not in self._breaking_schema:
            self._found[diagnostic] = self._found[diagnostic] | {member} if member else set()


def _problems(
    manifest: Json, resource: Resource, schema: Schema | NoSchema
) -> list[tuple[Violation, str]]:
    """Return each field that breaks the schema, with what to say of it."""
    violations = (ANY_KIND if isinstance(schema, NoSchema) else schema).violations(manifest)
    problems = [(violation, violation.problem) for violation in violations]
    if schema is NoSchema.NOT_SERVED:
        cure = "set another version, or install the kind there"
        problems.append((_UNSERVED_VERSION, f"{resource.api_version} is not served; {cure}"))
    return problems


def _warn_of_stored_targets(scenario: Scenario) -> None:
    """Add the warnings of each preference that drives an object which only the host has."""
    edits, snapshot = scenario.edits, scenario.snapshot
    for key, document in edits.preferences.items():
        for kind, objects in snapshot.objects.items():
            is_only_stored = key in objects and (kind, key) not in edits.objects
            if is_only_stored and snapshot.preference(kind, key):
                for warning in snapshot.plan(kind, key).warnings:
                    edits.manifests.warn(document, warning)
