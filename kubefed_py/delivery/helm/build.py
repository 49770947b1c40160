"""Renders a chart for a fleet, once for each distinct input. It blocks."""

import tempfile
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from kubefed_py.api.cluster import MemberValues
from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.delivery.built import Built, skipped_hook
from kubefed_py.delivery.helm import hooks, releases, values
from kubefed_py.delivery.helm.fleet import ChartMember, overrides_of, selected
from kubefed_py.delivery.helm.merging import Merger
from kubefed_py.delivery.helm.models import HelmReleaseSpec, ValuesSource
from kubefed_py.delivery.helm.output import Manifest
from kubefed_py.delivery.helm.releases import ChartRelease, History
from kubefed_py.delivery.helm.render import Chart, RenderInput, RenderOptions
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import some_of
from kubefed_py.federate import wrapping
from kubefed_py.federate.hooks import listed
from kubefed_py.objects import Json, Key, dig, packed
from kubefed_py.plan import interpolation

MOST_RENDERS = 1000
_NO_MEMBER = ChartMember("", {}, None, ())
_SCHEDULE = ("suspend", "interval", "retryInterval", "timeout")


class ChartRequest(NamedTuple):
    """All that the build of a chart depends on, besides the chart."""

    spec: HelmReleaseSpec
    release: Key
    texts: Sequence[str | None]
    """What each entry of `valuesFrom` names, or None if that is optional and missing."""
    members: Sequence[ChartMember]
    history: History = History()
    salts: Sequence[str] = ()
    """The UIDs of the Secrets in `valuesFrom`. Only who may read a Secret knows its UID."""
    unasked: Sequence[str] = ()
    """The members in which Helm may have the release. They get no render if that would matter."""

    @property
    def newcomers(self) -> list[str]:
        """The members of which it is not known whether they start with an install."""
        history = _history(self)
        known = {*history.releases, *history.installed}
        return [each.name for each in self.members if each.name not in known]

    @property
    def hides_values(self) -> bool:
        """With no salt, a guess at a Secret's value could be tested against a digest of it."""
        return self.spec.has_secret_values and not self.salts

    @property
    def value_keys(self) -> set[str]:
        """The keys of the members' `spec.values` that its values use."""
        layers = [self.spec.values, *(each.values for each in self.spec.overrides or [])]
        return interpolation.value_keys(packed([layers, self.texts]).decode())

    def to_json(self) -> Json:
        # Most members serve the same APIs, which are far longer than the rest.
        served = {each: at for at, each in enumerate({m.api_versions: 0 for m in self.members})}
        uses_values = bool(self.value_keys)
        members = [
            m._asdict()
            | {"api_versions": served[m.api_versions], "values": [*m.values] if uses_values else []}
            for m in self.members
        ]
        return self._asdict() | {
            "spec": self.spec.to_json(),
            "members": members,
            "history": self.history.to_json(),
            "served": list(served),
        }

    @classmethod
    def read(cls, given: Json) -> "ChartRequest":
        served = list(map(tuple, given["served"]))
        members = [
            ChartMember(**each)._replace(
                api_versions=served[each["api_versions"]], values=MemberValues(*each["values"])
            )
            for each in given["members"]
        ]
        spec, history = HelmReleaseSpec.parse(given["spec"]), History.read(given["history"])
        release, texts = Key(*given["release"]), given["texts"]
        return cls(spec, release, texts, members, history, given["salts"], given["unasked"])


class ChartBuild(NamedTuple):
    """A chart's objects for the whole fleet, and what status is to say of them."""

    objects: list[Built]
    warnings: list[str]
    releases: list[Json]
    """The value of `status.memberReleases`."""
    reads_apis: bool
    """Whether the chart or its values ask which APIs a member serves."""
    reads_history: bool
    """Whether it has hooks, or asks if it is being installed."""
    config_digest: str
    """Of what people have given: the chart, the spec and the values, and nothing of members."""

    @classmethod
    def read(cls, output: bytes) -> "ChartBuild":
        """Return the build from its form in JSON."""
        rows, *rest = orjson.loads(output)
        return cls(list(map(Built.read, rows)), *rest)


@dataclass
class _Group:
    """The members that give a chart the same input."""

    given: RenderInput
    overrides: tuple[int, ...]
    releases: dict[ChartRelease, list[str]] = field(default_factory=dict)

    @property
    def members(self) -> list[str]:
        return sorted(member for each in self.releases.values() for member in each)

    def leave_out(self, members: Set[str]) -> None:
        left = {key: [m for m in who if m not in members] for key, who in self.releases.items()}
        self.releases = {release: who for release, who in left.items() if who} or left


def build(tree: Tree, request: ChartRequest, helm: str, kustomize: str) -> ChartBuild:
    """Return the chart's objects. `helm` and `kustomize` are full paths. Raises KubeFedError."""
    spec = request.spec
    path = None if spec.chart.repository else spec.chart.path
    options = RenderOptions(request.release, spec.recipe, helm, kustomize)
    with tempfile.TemporaryDirectory() as scratch:
        chart = Chart.load(tree, path, Path(scratch), spec.chart.values_files or ())
        built = _render_all(chart, request, options)
        # A member's version or APIs may change a hook. That is a new release, as no hook may run
        # twice in one, least of all an install hook.
        before = request.history.releases
        changed = [
            member
            for member, now in releases.read(built.releases).items()
            if (last := before.get(member))
            and last.stamp == now.stamp
            and last.hooks
            and now.hooks
            and last.hooks != now.hooks
        ]
        if changed:
            built = _render_all(
                chart, request._replace(history=request.history.ending(changed)), options
            )
    return built


def _render_all(chart: Chart, request: ChartRequest, options: RenderOptions) -> ChartBuild:
    groups, warnings = _groups(chart, request)
    warnings += chart.warnings
    reads = chart.reads({"groups": [group.given.values for group in groups]})
    reads_history, unasked = reads.is_upgrade, set(request.unasked)
    merger, repeatable = Merger(), set()
    order, skipped = hooks.HookOrder(waits=request.spec.wait), dict[str, list[str]]()
    given: dict[str, ChartRelease] = {}
    for group in groups:
        try:
            rendered = chart.render(group.given, options)
            # Inputs that differ only in a member's name take the same branches.
            if (branches := (group.overrides, group.given.is_upgrade)) not in repeatable:
                chart.check_repeatable(group.given, rendered, options)
                repeatable.add(branches)
            manifests = [
                _installed(each, request.release)
                for each in rendered.manifests
                if not skipped_hook(each.obj)
            ]
            if reads.is_upgrade or any(listed(each.obj) for each in manifests):
                reads_history = True
                group.leave_out(unasked)
            for release, members in group.releases.items():
                own = order.add(hooks.of_release(manifests, release))
                merger.add(members, own)
                given |= dict.fromkeys(members, release._replace(hooks=_hooks_digest(own, request)))
        except InvalidError as error:
            if len(groups) == 1:
                raise
            raise InvalidError(f"for {some_of(group.members)}: {error}") from None
        warnings += rendered.warnings
        # A test may have a random name, so only a file's first render speaks for it.
        skipped = _skipped(rendered.manifests) | skipped
    warnings += [warning for file in sorted(skipped) for warning in skipped[file]]
    batch = releases.fingerprint(str(request.release), releases.stored(given))
    return ChartBuild(
        order.steps(merger.build(), batch),
        list(dict.fromkeys(warnings)),
        releases.stored({**request.history.releases, **given}),
        reads.api_versions,
        reads_history,
        _config_digest(chart, request),
    )


def _hooks_digest(manifests: Iterable[Manifest], request: ChartRequest) -> str:
    running = [each.obj for each in manifests if hooks.runs(each.obj)]
    return "" if request.hides_values else releases.fingerprint(running, request.salts)


def has_same_releases(request: ChartRequest, stored: list[Json]) -> bool:
    """Whether a build for another history, which gave these releases, holds for this one too."""
    history, given = _history(request), releases.read(stored)
    names = given.keys() & {each.name for each in request.members}
    again = {name: history.release(name, given[name].digest) for name in names}
    # A release that is new has yet to be rendered.
    again = {
        name: each._replace(hooks=each.hooks or given[name].hooks) for name, each in again.items()
    }
    return {**history.releases, **again} == given


def secrets_in(source: ValuesSource, text: str) -> list[str]:
    """Return what no message may quote of the text that a Secret gives to `valuesFrom`."""
    found = []
    if not source.target_path:
        with suppress(InvalidError):  # the build reports it
            found = list(values.leaves(values.read_values(text, "")))
    return [text, *(str(each) for each in found if each and each is not True)]


def _groups(chart: Chart, request: ChartRequest) -> tuple[list[_Group], list[str]]:
    """Return the distinct inputs, the commonest first, and why any member has none."""
    spec, overrides = request.spec, request.spec.overrides or []
    common, pinned = _read_values(request)
    layers = [common, spec.values or {}, *(each.values for each in overrides)]
    of_members = list({each.values.json for each in request.members})
    given_values = {"layers": layers, "pinned": pinned, "members": of_members}
    reads_version, reads_apis, reads_upgrade = chart.reads(given_values)
    history = _history(request)
    shared = releases.fingerprint(chart.digest(), spec.recipe.to_json(), request.salts)
    groups: dict[tuple[object, ...], _Group] = {}
    unlabelled: dict[str, list[str]] = {}
    for member in request.members or [_NO_MEMBER]:
        positions = overrides_of(member, overrides)
        merged = values.merged(*layers[:2], *(overrides[at].values for at in positions))
        try:
            own = values.for_member(merged, member.planned)
        except FieldError as error:
            unlabelled.setdefault(str(error), []).append(member.name)
            continue
        own = _with_pinned(own, pinned)
        digest = releases.fingerprint(shared, None if request.hides_values else own)
        release = history.release(member.name, digest)
        given = RenderInput(
            own,
            member.kube_version if reads_version else None,
            member.api_versions if reads_apis else (),
            is_upgrade=reads_upgrade and release.is_upgrade,
        )
        identity = (packed(given.values, sort_keys=True), *given[1:])
        group = groups.setdefault(identity, _Group(given, positions))
        members = group.releases.setdefault(release, [])
        if member is not _NO_MEMBER:
            members.append(member.name)
        if len(groups) > MOST_RENDERS:
            cure = "split the fleet between two FleetHelmReleases"
            raise InvalidError(f"the members need over {MOST_RENDERS} different renders; {cure}")
    problems = [f"not rendered for {some_of(who)}: {why}" for why, who in unlabelled.items()]
    if not groups:
        unplaced = (
            "spec.placement: selects no member, and the values need a member's labels or values"
        )
        raise InvalidError(problems[0] if request.members else unplaced)
    return sorted(groups.values(), key=lambda each: -len(each.members)), problems


def _config_digest(chart: Chart, request: ChartRequest) -> str:
    # To suspend a release and resume it, or to run it less often, asks for no change.
    spec = {name: value for name, value in request.spec.to_json().items() if name not in _SCHEDULE}
    texts = None if request.hides_values else request.texts
    return releases.fingerprint(chart.digest(), spec, texts, request.salts)


def _skipped(manifests: Iterable[Manifest]) -> dict[str, list[str]]:
    """Return the warnings for the hooks that are never delivered, by file."""
    found: dict[str, list[str]] = {}
    for obj, file in manifests:
        if warning := skipped_hook(obj):
            found.setdefault(file, []).append(warning)
    return found


def _history(request: ChartRequest) -> History:
    """Return the request's history, with the members that the spec says have the release."""
    placement = request.spec.already_installed
    adopted = selected(request.members, placement) if placement else []
    return request.history.with_installed(each.name for each in adopted)


def _read_values(request: ChartRequest) -> tuple[Json, list[tuple[str, str, bool]]]:
    """Return the merged documents of `valuesFrom`, and each entry that has a `targetPath`."""
    documents, pinned = [], []
    for each, text in zip(request.spec.values_from or [], request.texts, strict=True):
        if text is not None and each.target_path:
            pinned.append((each.target_path, text, each.literal))
        elif text is not None:
            what = f"spec.valuesFrom: {each.kind} {each.name}, key {each.values_key}"
            documents.append(values.read_values(text, what))
    return values.merged(*documents), pinned


def _with_pinned(given: Json, pinned: Iterable[tuple[str, str, bool]]) -> Json:
    for path, text, literal in pinned:
        given = values.with_target_path(given, path, text, literal=literal)
    return given


def _installed(manifest: Manifest, release: Key) -> Manifest:
    """Return an object as `helm install` would send it, so that Helm can take a copy back."""
    obj = {part: value for part, value in manifest.obj.items() if part != "status"}
    try:
        wrapping.check_metadata(obj)
    except InvalidError as error:
        raise InvalidError(f"{manifest.file}: {error}") from None
    given = {part: value for part, value in obj["metadata"].items() if value}
    metadata: Json = {"namespace": release.namespace, **given}
    if not (manifest.is_in_crds or dig(metadata, "annotations", "helm.sh/hook")):
        metadata["labels"] = metadata.get("labels", {}) | {"app.kubernetes.io/managed-by": "Helm"}
        metadata["annotations"] = metadata.get("annotations", {}) | {
            "meta.helm.sh/release-name": release.name,
            "meta.helm.sh/release-namespace": release.namespace,
        }
    return manifest._replace(obj=obj | {"metadata": metadata})
