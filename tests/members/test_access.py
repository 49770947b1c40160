import base64

import pytest

from kubefed_py.api.cluster import ClusterSpec
from kubefed_py.kube.connection import CredentialsError
from kubefed_py.members.access import connection_to


@pytest.mark.parametrize(("in_spec", "expected"), [("a.invalid", "a.invalid"), (None, "b.invalid")])
def test_the_specs_server_name_beats_a_stored_kubeconfigs(in_spec, expected):
    spec = {"apiEndpoint": "c.invalid", "secretRef": {"name": "a"}, "tlsServerName": in_spec}
    kubeconfig = b"""
        clusters: [{name: a, cluster: {server: c.invalid, tls-server-name: b.invalid}}]
        users: [{name: a, user: {token: t}}]
        contexts: [{name: a, context: {cluster: a, user: a}}]"""
    secret = {"kubeconfig": base64.b64encode(kubeconfig).decode()}
    assert connection_to(ClusterSpec.parse(spec), secret, ()).server_name == expected


def test_a_stored_kubeconfig_with_a_huge_number_is_refused():
    spec = ClusterSpec.parse({"apiEndpoint": "a.invalid", "secretRef": {"name": "a"}})
    kubeconfig = base64.b64encode(b"current-context: 0x" + b"f" * 5000).decode()
    with pytest.raises(CredentialsError, match=r"Secret a: kubeconfig: .*quote it"):
        connection_to(spec, {"kubeconfig": kubeconfig}, ())
