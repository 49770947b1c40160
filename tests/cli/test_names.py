"""Names that are no DNS names, in commands that need no cluster."""

import subprocess

import pytest
import yaml

from kubefed_py.api.target_names import federated_name
from kubefed_py.cli.output import shell_word
from kubefed_py.manifests.writer import to_yaml_stream

NAMES = ["system:web", "A b,c=d", 'it\'s "$(x)" \\ #', "é\x1b[2J\n\t'\\", "yes_", "~"]
MEMBER = {
    "apiVersion": "core.kubefed.io/v1beta1",
    "kind": "KubeFedCluster",
    "metadata": {"name": "a"},
}


def role(name):
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    return {**head, "metadata": {"name": name}, "rules": []}


def test_a_name_survives_federate_and_render(kubefedctl):
    code, wrapped, _ = kubefedctl("federate", "-f-", stdin=to_yaml_stream(map(role, NAMES)))
    assert code == 0
    assert kubefedctl("validate", "--offline", "-f-", stdin=wrapped)[0] == 0
    _, out, _ = kubefedctl("render", "-f-", stdin=wrapped + to_yaml_stream([MEMBER]))
    assert [each["metadata"]["name"] for each in yaml.safe_load_all(out)] == NAMES
    assert "\x1b" not in wrapped + out
    _, again, err = kubefedctl("federate", "-f-", stdin=wrapped + to_yaml_stream([role(NAMES[0])]))
    assert (again, "already hold its FederatedClusterRole" in err) == (wrapped, True)


@pytest.mark.parametrize(
    "metadata",
    [
        {"name": "system:web"},
        {"name": "a", "annotations": {"kubefed.io/target-name": "system:web"}},
    ],
)
def test_validate_gives_the_right_name(kubefedctl, metadata):
    head = {"apiVersion": "types.kubefed.io/v1beta1", "kind": "FederatedClusterRole"}
    obj = {**head, "metadata": metadata, "spec": {"template": {}, "placement": {"clusters": []}}}
    code, out, err = kubefedctl("validate", "--offline", "-f-", stdin=to_yaml_stream([obj]))
    assert code != 0
    assert federated_name("system:web") in out + err


@pytest.mark.parametrize("name", NAMES)
def test_a_printed_argument_can_be_pasted(name):
    word = shell_word(name)
    assert word.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"]).decode() == name
