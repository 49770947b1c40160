"""However a copy came to be, and whatever edits it has had, it equals one made afresh.

The fresh one is the member's answer to a dry-run create. `--edits` and `--soak-seed` vary the run.
"""

import asyncio
import json
from dataclasses import dataclass, field
from random import Random

import pytest

from e2e.harness import custom, variants
from e2e.harness.federated import KINDS, Federated, on
from e2e.harness.helm import run_helm, write_chart
from e2e.harness.waiting import consistently
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.client import Client
from kubefed_py.objects import Key, Resource, dig

WIDGETS = Resource("equal.example.com", "v1", "widgets", "Widget")
MORE = [
    WIDGETS,
    Resource("apps", "v1", "statefulsets", "StatefulSet"),
    Resource("networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy"),
]
TYPES = KINDS | {each.kind: FederatedType.wrapping(each) for each in MORE}
MAKERS = (
    *("nobody", "create", "client-side", "server-side", "helm3", "helm4"),
    *("kubefed", "untracked", "posting-tool", "applying-tool"),
)
APPLIERS = ("server-side", "helm4", "applying-tool")


@dataclass
class Case:
    maker: str
    kind: str
    key: Key
    drawn: dict
    history: list = field(default_factory=list)
    obj: Federated | None = None

    @property
    def target(self):
        return TYPES[self.kind].target

    @property
    def template(self):
        return variants.template(self.kind, self.drawn)

    @property
    def manifest(self):
        fields = self.template
        return self.target.manifest(self.key, fields.pop("metadata", None), **fields)

    def content(self, obj):
        """Less what a member allocates, and the labels and annotations of no template of ours."""
        kept = {k: v for k, v in obj.items() if k not in ("metadata", "status")}
        for part, name in (("labels", "tier"), ("annotations", "team")):
            if any(drawn[f"metadata/{part}/{name}"] is not None for drawn in self.history):
                kept[name] = dig(obj, "metadata", part, name)
        if self.kind == "Service":
            for holder in (obj["spec"], *obj["spec"]["ports"]):
                for name in holder.keys() & {"clusterIP", "clusterIPs", "nodePort"}:
                    holder[name] = "allocated"
        return kept

    async def live_and_fresh(self, member):
        manifest = self.manifest
        manifest["metadata"]["name"] = "fresh"
        fresh = await member.create(self.target, manifest, dry_run=True)
        live = await member.find(self.target, self.key)
        return live and self.content(live), self.content(fresh)


@pytest.fixture
async def more_types(fleet):
    crd = custom.definition(WIDGETS, **variants.WIDGET_FIELDS)
    clusters = (fleet.host, fleet.members[0])
    await asyncio.gather(*(custom.install(each, crd) for each in clusters))
    await asyncio.gather(*(fleet.kubefedctl("enable", each.name) for each in MORE))
    yield
    await fleet.clean_up()
    await asyncio.gather(*(fleet.kubefedctl("disable", e.name, "--delete-crd") for e in MORE))
    await asyncio.gather(*(custom.uninstall(each, WIDGETS.name) for each in clusters))


async def make(fleet, member, maker, cases, folder):
    manifests = [case.manifest for case in cases]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    verbs = {
        "create": ["create"],
        "client-side": ["apply"],
        "server-side": ["apply", "--server-side"],
    }
    if maker in verbs:
        await member.kubectl(*verbs[maker], "--validate=false", "-f-", stdin=listed)
    elif maker.startswith("helm"):
        where = (f"--kubeconfig={fleet.kubeconfig}", f"--kube-context={member.name}")
        chart, namespace = write_chart(folder / maker, manifests), cases[0].key.namespace
        await run_helm("install", maker, chart, "-n", namespace, *where, major=int(maker[-1]))
    elif maker != "nobody":
        manager = "controller-manager" if maker == "kubefed" else maker
        async with Client(member.connection, manager) as tool:
            for case, manifest in zip(cases, manifests, strict=True):
                if maker == "kubefed":
                    manifest["metadata"].setdefault("labels", {})["kubefed.io/managed"] = "true"
                await (tool.apply if maker in APPLIERS else tool.create)(case.target, manifest)
                if maker == "kubefed":
                    await tool.replace(
                        case.target, manifest | {"metadata": await stored(tool, case)}
                    )
                if maker == "untracked":
                    await tool.patch(case.target, case.key, {"metadata": {"managedFields": [{}]}})


async def stored(client, case):
    metadata = (await client.get(case.target, case.key))["metadata"]
    version = {"resourceVersion": metadata["resourceVersion"]} if case.kind == "Widget" else {}
    return {"name": case.key.name, "namespace": case.key.namespace, **version} | {
        part: metadata[part] for part in ("labels", "annotations") if part in metadata
    }


async def foretold(fleet, member, cases):
    """The effect that `diff` gives each case, if any."""
    items = [
        TYPES[case.kind].federated.manifest(
            case.key, spec={"template": case.template, "placement": on(member)}
        )
        for case in cases
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    result = await fleet.kubefedctl("diff", "-f-", "-ojson", stdin=listed, check=False)
    changes = [each for each in json.loads(result.out)["changes"] if each["effect"] != "warned"]
    assert result.code == bool(changes), result
    return {(each["kind"], each["name"]): each["effect"] for each in changes}


@pytest.mark.usefixtures("more_types")
async def test_a_copy_equals_a_fresh_one_after_each_edit(fleet, namespace, tmp_path, pytestconfig):
    member, random = fleet.members[0], Random(pytestconfig.getoption("--soak-seed"))
    cases = []
    for maker in MAKERS:
        for kind in variants.PARTS:
            drawn = variants.draw(kind, random)
            while maker in APPLIERS and variants.has_repeats(drawn):
                drawn = variants.draw(kind, random)
            cases.append(Case(maker, kind, Key(namespace, maker), drawn))

    async def expected_effect(case):
        live, fresh = await case.live_and_fresh(member)
        if case.obj is None and case.maker != "kubefed":
            return "adopted" if live else "created"
        return None if live == fresh else "changed"

    async def edit(case):
        if case.obj is None:
            spec = {"template": case.template, "placement": on(member)}
            case.obj = await fleet.create(TYPES[case.kind], case.key, **spec)
        else:
            patch = [{"op": "replace", "path": "/spec/template", "value": case.template}]
            await fleet.host.patch(case.obj.kind.federated, case.key, patch)

    async def check(case):
        await case.obj.propagated(member)
        live, fresh = await case.live_and_fresh(member)
        assert live == fresh, (case.maker, case.kind, case.history[-2:])

    async def edit_all():
        for case in cases:
            if case.maker == "kubefed" and not case.history:
                case.history.append(case.drawn)  # its labels are those of our templates
            if case.obj or random.random() < 0.5:
                case.drawn = variants.draw(case.kind, random, case.drawn)
            case.history.append(case.drawn)
        effects = await asyncio.gather(*map(expected_effect, cases))
        expected = {(c.kind, c.maker): e for c, e in zip(cases, effects, strict=True) if e}
        assert await foretold(fleet, member, cases) == expected
        await asyncio.gather(*map(edit, cases))

    async with fleet.controller.stopped():  # or it would release KubeFed's copies
        await asyncio.gather(
            *(make(fleet, member, m, [c for c in cases if c.maker == m], tmp_path) for m in MAKERS)
        )
        await edit_all()
    for edits_left in reversed(range(pytestconfig.getoption("--edits") + 1)):
        for case in cases:
            await check(case)
        if edits_left:
            await edit_all()
    assert await foretold(fleet, member, cases) == {}

    async def writes():
        counts = await member.writes()
        return {case.kind: counts[case.target.plural] for case in cases}

    async def is_quiet():
        assert await writes() == before

    before = await writes()
    await fleet.controller.restart()
    probe = await fleet.create("ConfigMap", Key(namespace, "probe"), placement=on(member))
    await probe.propagated(member)
    await consistently(is_quiet, 1)
