"""Renders a chart with Helm. It blocks, so the controller runs it in a process of its own."""

import hashlib
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.delivery.helm import failures, staging, templates
from kubefed_py.delivery.helm.output import Manifest, differences, manifests_in
from kubefed_py.delivery.helm.patching import patched
from kubefed_py.delivery.helm.staging import METADATA, Origin, Staging
from kubefed_py.delivery.helm.templates import Reads
from kubefed_py.delivery.helm.values import leaves, merged, read_values
from kubefed_py.delivery.kustomize.build import LARGEST_BUILD, MOST_OBJECTS
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.manifests.writer import to_json, to_yaml
from kubefed_py.objects import Json, Key

_TEMPLATE = re.compile(r"(charts/[^/]+/)*templates/")
_API_VERSION = re.compile(r"[-\w./]{1,400}", re.ASCII)
_UNKNOWN_HOOK = re.compile(r'msg="skipping unknown hooks" hookTypes="?([-\w, ]{1,100})')
_BLIND = {
    "lookup": "finds nothing, since a chart cannot read the members",
    "getHostByName": "finds nothing, since a chart cannot use the network",
}
_TOO_MUCH = (
    f"the chart renders over {LARGEST_BUILD // 2**20} MiB or {MOST_OBJECTS} objects; "
    "turn parts of it off"
)


class RenderOptions(NamedTuple):
    """All that is the same for every member."""

    release: Key
    recipe: Recipe
    helm: str
    """The program's full path, as is `kustomize`."""
    kustomize: str


class RenderInput(NamedTuple):
    """All that may differ between members."""

    values: Json
    kube_version: str | None
    api_versions: tuple[str, ...]
    """Both `apps/v1` and `apps/v1/Deployment`. With none, Helm assumes all built-in groups."""
    is_upgrade: bool


class ChartOutput(NamedTuple):
    """A chart's objects for one input, with its CRDs and hooks."""

    manifests: list[Manifest]
    warnings: list[str]
    """Those of this render. The chart has its own."""


@dataclass(frozen=True)
class Chart:
    """A chart, in a copy that is safe to give to Helm."""

    name: str
    version: str
    warnings: list[str]
    _folder: Path
    _reads: Reads
    _asking_templates: list[str]
    """Those that ask for a built-in API by name."""
    _dated_templates: list[str]
    """Those that call `now`."""
    _has_dated_files: bool
    """Whether another file does, which `tpl` may render."""

    @classmethod
    def load(
        cls, tree: Tree, path: str | None, scratch: Path, values_files: Sequence[str] = ()
    ) -> "Chart":
        """Copy a chart into `scratch`. Raises InvalidError.

        Without a `path`, it is the source's root or the one top folder of a packaged chart.
        As in Flux, `values_files` replace the chart's values.yaml.
        """
        origin = _find(tree, path)
        folder = Path(tempfile.mkdtemp(dir=scratch), "chart").absolute()
        (copy := Staging(folder)).add(origin)
        if values_files:
            defaults = merged(*(_values_file(origin, each) for each in values_files))
            (folder / "values.yaml").write_text(to_yaml(defaults), "utf-8")
        metadata, texts = staging.metadata_of(folder), _texts(folder)
        reads = templates.reads(texts.values())
        calls = {file: templates.functions(text) for file, text in texts.items()}
        dated = [file for file in calls if "now" in calls[file]]
        return cls(
            str(metadata.get("name", "")),
            str(metadata.get("version", "")),
            [*copy.warnings, *_blind_calls(calls)],
            folder,
            reads._replace(kube_version=reads.kube_version or "kubeVersion" in metadata),
            [
                file
                for file in filter(_TEMPLATE.match, texts)
                if templates.asks_for_apis(texts[file])
            ],
            [file for file in dated if _TEMPLATE.match(file)],
            not all(map(_TEMPLATE.match, dated)),
        )

    def digest(self) -> str:
        """Return a digest of the chart's files."""
        whole = hashlib.sha256()
        for file in filter(Path.is_file, sorted(self._folder.rglob("*"))):
            whole.update(bytes(file.relative_to(self._folder)) + b"\0")
            whole.update(hashlib.sha256(file.read_bytes()).digest())
        return whole.hexdigest()

    def reads(self, values: Json) -> Reads:
        """Return which inputs may matter. Values count, since `tpl` makes templates of them."""
        theirs = templates.reads(_strings(values))
        return Reads(*map(any, zip(self._reads, theirs, strict=True)))

    def render(self, given: RenderInput, options: RenderOptions) -> ChartOutput:
        """Return the objects, patched.

        Raises InvalidError, or KubeFedError if another try may succeed.
        """
        asking = self._asking_templates if given.api_versions else []
        with self._edited(asking, partial(templates.with_only, given.api_versions)) as chart:
            output, stderr = chart._template(given, options)
        manifests = manifests_in(output)
        if len(manifests) > MOST_OBJECTS:
            raise InvalidError(_TOO_MUCH)
        warnings = [
            f"Helm leaves out objects with the unknown hook {hook.strip()!r}"
            for hook in sorted(set(_UNKNOWN_HOOK.findall(stderr)))
        ]
        return ChartOutput(patched(manifests, options.recipe, options.kustomize), warnings)

    def check_repeatable(
        self, given: RenderInput, first: ChartOutput, options: RenderOptions
    ) -> None:
        """Render again, as if much later, and raise InvalidError if the result is not `first`."""
        in_values = any("now" in templates.functions(each) for each in _strings(given.values))
        if in_values or self._has_dated_files:
            # These may be another program's templates, so their text must stay as it is.
            time.sleep(1)
        with self._edited(self._dated_templates, templates.postdated) as later:
            second = later.render(given, options)
        if found := differences(first.manifests, second.manifests):
            raise InvalidError(
                f"the chart renders differently each time: {some_of(found)}. It uses chance or "
                "the clock, so members would never settle; give those fields fixed values, name "
                "an existing Secret in the values, or patch them out"
            )

    @contextmanager
    def _edited(self, files: Sequence[str], edit: Callable[[str], str]) -> Iterator["Chart"]:
        """Yield the chart with these templates changed, in a copy if that changes any."""
        texts = {
            file: (self._folder / file).read_bytes().decode(errors="surrogateescape")
            for file in files
        }
        changed = {file: new for file, old in texts.items() if (new := edit(old)) != old}
        if not changed:
            yield self
            return
        with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
            folder = shutil.copytree(self._folder, Path(scratch, "chart"))
            for file, text in changed.items():
                (folder / file).write_bytes(text.encode(errors="surrogateescape"))
            yield replace(self, _folder=folder)

    def _template(self, given: RenderInput, options: RenderOptions) -> tuple[str, str]:
        """Run `helm template`, and return its output and its log."""
        namespace, name = options.release
        flags = ["--include-crds", "--values=values.yaml", f"--namespace={namespace}"]
        flags += [f"--api-versions={v}" for v in given.api_versions if _API_VERSION.fullmatch(v)]
        if given.kube_version:
            flags.append(f"--kube-version={given.kube_version}")
        if given.is_upgrade:
            flags.append("--is-upgrade")
        # With no HOME, Helm looks for plugins and a kubeconfig in the working folder.
        with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
            Path(scratch, "values.yaml").write_text(to_json(given.values), "utf-8")
            output = Path(scratch, "output")
            with output.open("wb") as file:
                command = [options.helm, "template", *flags, "--", name, str(self._folder)]
                ended = subprocess.run(
                    command,
                    cwd=scratch,
                    env={},
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=subprocess.PIPE,
                )
            stderr = ended.stderr.decode(errors="replace").replace(str(self._folder), ".")
            if output.stat().st_size > LARGEST_BUILD:
                raise InvalidError(_TOO_MUCH)
            if ended.returncode < 0:
                raise KubeFedError("helm was killed; it may need too much memory or disk")
            if ended.returncode:
                raise InvalidError(failures.explain(stderr, given.values))
            return output.read_text("utf-8", "replace"), stderr


def _find(tree: Tree, path: str | None) -> Origin:
    try:
        if path is None and not tree.has(tree.root, METADATA):
            return Origin.packaged(tree)
        folder = tree.find(tree.root, (path or "").lstrip("/"))
        tree.find(folder, METADATA)
    except InvalidError as error:
        problem = f"the source {error}" if path is None else error
        raise FieldError("spec.chart.path", f"{problem}; name the chart's folder") from None
    return Origin(tree, folder)


def _values_file(origin: Origin, reference: str) -> Json:
    """Return the values in a file, named from the source's root as in Flux, or from the chart."""
    tree = origin.tree
    try:
        folder = tree.root if tree.has(tree.root, reference) else origin.folder
        return read_values(staging.text_of(tree, folder, reference), reference)
    except InvalidError as error:
        raise FieldError("spec.chart.valuesFiles", str(error)) from None


def _texts(folder: Path) -> dict[str, str]:
    """Return the files that are templates, or that `tpl` could render, by their paths."""
    files = (each for each in sorted(folder.rglob("*")) if each.is_file())
    texts = {
        each.relative_to(folder).as_posix(): each.read_text("utf-8", "replace") for each in files
    }
    return {
        file: text
        for file, text in texts.items()
        if "{{" in text and (_TEMPLATE.match(file) or not file.endswith((".md", ".md.gotmpl")))
    }


def _blind_calls(calls: dict[str, set[str]]) -> list[str]:
    warnings = []
    for function, effect in _BLIND.items():
        files = [file for file in calls if function in calls[file] and _TEMPLATE.match(file)]
        if files:
            names = some_of(staging.shown(PurePosixPath(file)) for file in files)
            warnings.append(f"`{function}` in {names} {effect}")
    return warnings


def _strings(values: Json) -> list[str]:
    return [each for each in leaves(values) if isinstance(each, str)]
