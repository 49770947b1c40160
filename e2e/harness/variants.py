"""Templates of several kinds, each with parts that can be drawn at random."""

from copy import deepcopy

from e2e.harness.templates import workload

ABSENT = None
_PROBE = {"httpGet": {"path": "/", "port": 80}}
_SIDECAR = {"name": "log", "image": "log:1"}
_METADATA = {
    "metadata/labels/tier": [ABSENT, "web", "db"],
    "metadata/annotations/team": [ABSENT, "a", ""],
}
_POD = {
    "metadata/annotations/scrape": [ABSENT, "true"],
    "spec/serviceAccountName": [ABSENT, "one", "two"],
    "spec/nodeSelector": [ABSENT, {"a": "1"}, {"a": "1", "b": "2"}],
    "spec/securityContext": [ABSENT, {}, {"runAsUser": 7}],
    "spec/initContainers": [ABSENT, [_SIDECAR], [_SIDECAR | {"name": "first"}, _SIDECAR]],
    "spec/volumes": [
        ABSENT,
        [{"name": "v"}],
        [{"name": "v", "emptyDir": {"medium": "Memory"}}],
        [{"name": "v", "configMap": {"name": "c"}}],
    ],
    "spec/containers/0/name": ["web", "app"],
    "spec/containers/0/image": ["web:1", "web:2", "web:latest", "registry:5000/web"],
    "spec/containers/0/imagePullPolicy": [ABSENT, ABSENT, "Never"],
    "spec/containers/0/args": [ABSENT, [], ["a", "b"]],
    "spec/containers/0/securityContext": [ABSENT, {}, {"readOnlyRootFilesystem": True}],
    "spec/containers/0/resources": [ABSENT, {}, {"limits": {"cpu": "0.5", "memory": "1Gi"}}],
    "spec/containers/0/livenessProbe": [
        ABSENT,
        _PROBE,
        _PROBE | {"periodSeconds": 3},
        {"exec": {"command": ["true"]}},
    ],
    "spec/containers/0/env": [
        ABSENT,
        [{"name": "A", "value": "1"}, {"name": "B", "value": ""}],
        [{"name": "B", "value": "2"}, {"name": "A", "value": "1"}],
        [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        [{"name": "A", "value": "1"}, {"name": "A", "value": "$(A) 2"}],
    ],
    "spec/containers/0/ports": [
        ABSENT,
        [{"containerPort": 80, "name": "http"}],
        [{"containerPort": 81, "name": "http"}],
        [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
        [{"containerPort": 80, "name": "http"}, {"containerPort": 80, "name": "metrics"}],
    ],
}
_WORKLOAD = {
    **_METADATA,
    **{f"spec/template/{path}": values for path, values in _POD.items()},
    "spec/minReadySeconds": [ABSENT, 5],
}
_BASES = {"Deployment": workload(), "StatefulSet": workload()}
PARTS = {
    "Deployment": {
        **_WORKLOAD,
        "spec/strategy": [
            ABSENT,
            {"type": "Recreate"},
            {"type": "RollingUpdate"},
            {"rollingUpdate": {"maxSurge": 3}},
        ],
    },
    "StatefulSet": {
        **_WORKLOAD,
        "spec/updateStrategy": [
            ABSENT,
            {"type": "OnDelete"},
            {"type": "RollingUpdate"},
            {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}},
        ],
    },
    "Service": {
        **_METADATA,
        "spec/type": [ABSENT, "NodePort", "LoadBalancer"],
        "spec/selector": [ABSENT, {"app": "web"}, {"app": "web", "tier": "a"}],
        "spec/sessionAffinity": [ABSENT, "ClientIP"],
        "spec/internalTrafficPolicy": [ABSENT, "Local"],
        "spec/ports": [
            [{"name": "http", "port": 80}],
            [{"name": "http", "port": 81}],
            [{"name": "web", "port": 80, "targetPort": 8080}],
            [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "http", "port": 80}],
        ],
    },
    "Secret": {
        **_METADATA,
        "data/a": [ABSENT, "MQ==", "Mg=="],
        "data/b": [ABSENT, "MQ==", ""],
        "stringData/c": [ABSENT, "one", "two"],
    },
    "NetworkPolicy": {
        **_METADATA,
        "spec/podSelector": [{}, {"matchLabels": {"app": "web"}}],
        "spec/ingress": [ABSENT, [], [{}]],
        "spec/egress": [ABSENT, [{"ports": [{"port": 53}]}]],
    },
    "Widget": {
        **_METADATA,
        "spec/size": [1, 2],
        "spec/replicas": [ABSENT, 2],
        "spec/budget": [ABSENT, {}, {"min": 1}],
        "spec/values": [ABSENT, {}, {"a": {}}, {"a": {"b": 1}}, {"a": [1, 2]}, {"c": "x"}],
        "spec/tags": [ABSENT, [], ["a", "b"], ["b"]],
        "spec/parts": [ABSENT, [], [{"name": "a", "size": 5}], [{"name": "b"}, {"name": "a"}]],
    },
}
_PART = {"name": {"type": "string"}, "size": {"type": "integer", "default": 1}}
WIDGET_FIELDS = {
    "budget": {"type": "object", "properties": {"min": {"type": "integer"}}},
    "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    "tags": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
    "parts": {
        "type": "array",
        "items": {"type": "object", "required": ["name"], "properties": _PART},
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    },
}


def draw(kind, random, earlier=None):
    """A value for each part: all afresh, or those of `earlier` with a few drawn again."""
    parts = PARTS[kind]
    again = random.sample(sorted(parts), random.randint(1, len(parts) // 2)) if earlier else parts
    return (earlier or {}) | {path: random.choice(parts[path]) for path in again}


def has_repeats(drawn):
    """Whether a list has one key twice, which server-side apply refuses."""
    return any(
        path.endswith(("0/env", "0/ports")) and value is _POD[path.split("/", 2)[2]][-1]
        for path, value in drawn.items()
    )


def template(kind, drawn):
    made = deepcopy(_BASES.get(kind, {}))
    for path, value in drawn.items():
        if value is not ABSENT:
            *parents, last = path.split("/")
            node = made
            for step in parents:
                node = node[int(step)] if step.isdigit() else node.setdefault(step, {})
            node[last] = deepcopy(value)
    return made
