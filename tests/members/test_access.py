import base64

import pytest

from kubefed_py.api.cluster import ClusterSpec
from kubefed_py.kube.connection import CredentialsError
from kubefed_py.members.access import connection_to


def test_a_stored_kubeconfig_with_a_huge_number_is_refused():
    spec = ClusterSpec.parse({"apiEndpoint": "a.invalid", "secretRef": {"name": "a"}})
    kubeconfig = base64.b64encode(b"current-context: 0x" + b"f" * 5000).decode()
    with pytest.raises(CredentialsError, match=r"Secret a: kubeconfig: .*quote it"):
        connection_to(spec, {"kubeconfig": kubeconfig}, ())
