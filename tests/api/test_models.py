import re

import pytest

from kubefed_py.api.cluster import ClusterSpec, server_url
from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.model import InvalidError, seconds

VALID = {
    ClusterSpec: {"apiEndpoint": "a.example", "secretRef": {"name": "a"}},
    ConfigSpec: {"scope": "Cluster"},
}
GATE = {"name": "PushReconciler", "configuration": "Disabled"}
BAD_ENDPOINTS = ["", "ftp://a", "a:0", "a:65536", "a:b", "a b", "a\n", "a?x", "a#x", "u:hunter2@a"]
BAD_ENDPOINTS += ["a..example", ".example", f"{'a' * 64}.example"]
BAD_DURATIONS = ["", "10", "0s", "-1s", "1d", "1 s", "s", "9" * 400 + "h", 10]
BAD = [
    *[(ClusterSpec, "apiEndpoint", each, ": must") for each in BAD_ENDPOINTS],
    (ClusterSpec, "secretRef", {}, ".name: is required"),
    (ClusterSpec, "secretRef", {"name": "hunter2_"}, ".name: must be a DNS name"),
    (ClusterSpec, "secretRef", "hunter2", ": must be a map"),
    (ClusterSpec, "proxyURL", "socks4://u:hunter2@a", ": must be a URL"),
    (ClusterSpec, "proxyURL", "http://u:hunter2@a..example", ": must have a valid host name"),
    (ClusterSpec, "disabledTLSValidations", ["*", "SubjectName"], ": '*' must be the only"),
    (ClusterSpec, "disabledTLSValidations", ["All"], "[0]: must be '*'"),
    (ConfigSpec, "scope", "cluster", ": must be 'Cluster' or 'Namespaced'"),
    *[(ConfigSpec, "clusterHealthCheck", {"period": d}, ".period: must") for d in BAD_DURATIONS],
    (ConfigSpec, "clusterHealthCheck", {"failureThreshold": 0}, ".failureThreshold: must"),
    (ConfigSpec, "leaderElect", {"leaseDuration": "10s"}, ": must have leaseDuration >"),
    (ConfigSpec, "leaderElect", {"renewDeadline": "6s"}, ": must have leaseDuration >"),
    (ConfigSpec, "featureGates", [GATE, GATE], ": lists PushReconciler twice"),
    (ConfigSpec, "featureGates", [GATE | {"name": "X"}], ": has the unknown gate 'X'"),
]


@pytest.mark.parametrize(("model", "field", "value", "problem"), BAD)
def test_an_error_starts_with_the_field_and_holds_no_secret(model, field, value, problem):
    with pytest.raises(InvalidError, match=f"^{re.escape(f'spec.{field}{problem}')}") as raised:
        model.parse(VALID[model] | {field: value})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("endpoint", "url"),
    [
        ("a.example", "https://a.example"),
        ("a.example:6443/", "https://a.example:6443"),
        ("[2001:db8::1]:6443", "https://[2001:db8::1]:6443"),
        ("http://a.example/k8s/c-1/", "http://a.example/k8s/c-1"),
    ],
)
def test_endpoints(endpoint, url):
    spec = ClusterSpec.parse(VALID[ClusterSpec] | {"apiEndpoint": endpoint})
    assert server_url(spec.api_endpoint) == url


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1m30s", 90), ("1.5h", 5400), ("250ms", 0.25), ("+.5s", 0.5), ("1\u03bcs1\u00b5s1us", 3e-6)],
)
def test_go_durations(text, expected):
    assert seconds(text) == pytest.approx(expected)


def test_config_defaults_are_kubefeds():
    spec = ConfigSpec.parse(VALID[ConfigSpec]).to_json()
    assert list(spec["controllerDuration"].values()) == ["20s", "60s", "5m"]
    assert list(spec["leaderElect"].values()) == ["15s", "10s", "5s", "configmaps"]
    assert list(spec["clusterHealthCheck"].values()) == ["10s", "3s", 3, 1]
    assert spec["syncController"] == {"maxConcurrentReconciles": 1, "adoptResources": "Enabled"}


def test_unlisted_gates_keep_their_defaults_and_retired_ones_are_tolerated():
    gates = [GATE, GATE | {"name": "FederatedIngress"}]
    spec = ConfigSpec.parse(VALID[ConfigSpec] | {"featureGates": gates})
    assert not spec.enables("PushReconciler")
    assert spec.enables("SchedulerPreferences")
    assert not spec.enables("RawResourceStatusCollection")
