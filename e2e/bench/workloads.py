"""What is propagated. Each template has one map, of marks, that names its edit and its member."""

from collections.abc import Callable
from typing import NamedTuple

from e2e.harness.federated import KINDS, on
from e2e.harness.fleet import EVERYWHERE
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Key, dig


class Workload(NamedTuple):
    kind: FederatedType
    marks_at: tuple[str, ...]
    template: Callable[[str, dict], dict]
    by_selector: bool = False
    """Whether it selects all members, with one override for them all, or names each."""

    def marks(self, copy):
        return dig(copy, *self.marks_at) or {}

    def marking(self, edit):
        """A merge patch for a template or a copy."""
        patch = {"edit": edit}
        for step in reversed(self.marks_at):
            patch = {step: patch}
        return patch

    def federated(self, key: Key, members):
        path = "/".join(("", *self.marks_at, "member"))
        spec = {
            "template": self.template(key.name, {"edit": "0", "member": ""}),
            "placement": on(*members),
            "overrides": [
                {"clusterName": name, "clusterOverrides": [{"path": path, "value": name}]}
                for name in members
            ],
        }
        if self.by_selector:
            own_name = {"path": path, "valueTemplate": "${cluster.name}"}
            spec["placement"] = EVERYWHERE
            spec["overrides"] = [{**EVERYWHERE, "clusterOverrides": [own_name]}]
        return self.kind.federated.manifest(key, spec=spec)

    def copy(self, key: Key, member, edit):
        template = self.template(key.name, {"edit": edit, "member": member})
        return self.kind.target.manifest(key, **template)


def _config_map(_name, marks):
    return {"data": {f"part-{n}": str(n) * 248 for n in range(4)} | marks}


def _deployment(name, marks):
    labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": "shop"}
    settings = {"LOG_LEVEL": "info", "PORT": "8080", "CACHE": "cache:6379", "WORKERS": "4"}
    own_name = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    container = {
        "name": "web",
        "image": "example.com/shop/web:1.24.3",
        "args": ["serve", "--config=/etc/web/web.yaml"],
        "ports": [{"name": "http", "containerPort": 8080}, {"name": "stats", "containerPort": 90}],
        "env": [*({"name": n, "value": v} for n, v in settings.items()), own_name],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}, "periodSeconds": 5},
        "livenessProbe": {"httpGet": {"path": "/live", "port": "http"}, "periodSeconds": 20},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
        "securityContext": {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "metadata": {"labels": labels, "annotations": marks},
        "spec": {"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]},
    }
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": pod}
    return {"metadata": {"labels": labels}, "spec": spec}


CONFIG_MAPS = Workload(KINDS["ConfigMap"], ("data",), _config_map)
CONFIG_MAPS_EVERYWHERE = CONFIG_MAPS._replace(by_selector=True)
DEPLOYMENTS = Workload(
    KINDS["Deployment"], ("spec", "template", "metadata", "annotations"), _deployment
)
