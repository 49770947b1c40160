"""Objects with a source, as the input of `render` and `validate`, with no cluster."""

import json

import pytest

FLEET = """\
apiVersion: core.kubefed.io/v1beta1
kind: KubeFedCluster
metadata: {name: east}
spec: {apiEndpoint: east.example.com, secretRef: {name: east}}
---
apiVersion: types.kubefed.io/v1beta1
kind: FederatedSecret
metadata: {name: db}
spec:
  templateFrom: {name: east}
  placement: {clusterSelector: {}}
  overrides:
    - {clusterName: east, clusterOverrides: [{op: remove, path: /data/private}]}
"""
SOURCE = """\
---
apiVersion: v1
kind: Secret
metadata: {name: east, labels: {kubefed.io/source: "true"}}
stringData: {word: hunter2, private: x}
"""


def test_render_masks_a_sources_values_unless_asked(kubefedctl):
    for flags, word in (([], "***"), (["--show-secrets"], "aHVudGVyMg==")):
        code, out, err = kubefedctl("render", "-f-", "-ojson", *flags, stdin=FLEET + SOURCE)
        (copy,) = json.loads(out)["east"]
        assert (code, copy["data"], "skipped" in err) == (0, {"word": word}, False)
        assert (copy["metadata"]["annotations"]["kubefed.io/hash"] == "***") == (not flags)


@pytest.mark.parametrize(
    ("command", "text", "code", "words"),
    [
        ("validate", FLEET + SOURCE, 0, "findings: 0"),
        ("validate", FLEET, 0, "spec.templateFrom: Secret default/east is not on the host"),
        ("render", FLEET, 255, "spec.templateFrom: Secret default/east is not on the host"),
        ("validate", FLEET + SOURCE.replace("private", "other"), 255, "cannot remove"),
        ("validate", FLEET.replace("clusterName: east", "clusterName: x"), 255, "is named x"),
        ("validate", FLEET.replace("dSecret", "dService"), 255, "is only for Secrets"),
        ("validate", FLEET.replace("From: {name: east}", "From: {name: a/b}"), 255, "From.name"),
        ("render", FLEET + SOURCE + "data: hunter2\n", 255, "data: must be a map"),
        ("validate -n kube-federation-system", FLEET + SOURCE, 255, "a member's credentials"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_what_is_said(kubefedctl, command, text, code, words):
    ended, out, err = kubefedctl(*command.split(), "-f-", stdin=text)
    assert (ended, words in out + err, "hunter2" in out + err) == (code, True, False), out + err
