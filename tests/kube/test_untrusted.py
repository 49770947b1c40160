import json

import pytest

from kubefed_py.kube.connection import Connection, CredentialsError
from kubefed_py.kube.untrusted import with_kubeconfig

BASE = Connection("https://member.invalid")
AWS = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws"}


def connect(user, cluster=None, base=BASE):
    document = {
        "clusters": [{"name": "k", "cluster": {"server": "other.invalid", **(cluster or {})}}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
    }
    return with_kubeconfig(base, json.dumps(document).encode(), "stored", ["aws"])


def test_it_gives_a_user_and_a_missing_ca_but_no_route():
    cluster = {
        "certificate-authority-data": "Y2E=",
        "insecure-skip-tls-verify": True,
        "proxy-url": "http://proxy.invalid",
    }
    assert connect({"token": "t"}, cluster) == Connection(BASE.server, ca=b"ca", token="t")
    assert connect({"token": "t"}, cluster, Connection(BASE.server, ca=b"spec")).ca == b"spec"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--region", "eu-west-1", "eks", "get-token", "--role-arn", "arn:aws:iam::1:role/a/b"],
        ["get-token", "--login=workloadidentity", "--authority-host=https://login.invalid/"],
    ],
)
def test_an_allowed_plugin_is_unattended_and_the_same_each_time(arguments):
    user = {"exec": {**AWS, "args": arguments, "env": [{"name": "AWS_PROFILE", "value": "p"}]}}
    assert connect(user).issuer.attended is False
    assert connect(user) == connect(user) != connect({"exec": AWS})


@pytest.mark.parametrize(
    ("user", "problem"),
    [
        ({}, "has no token"),
        *(
            ({name: "f"}, "local file")
            for name in ("tokenFile", "client-key", "client-certificate")
        ),
        ({"token": "t", "auth-provider": {"name": "gcp"}}, "auth-provider is refused"),
        ({"token": "t", "as": "root"}, "impersonates"),
        *(({"exec": {**AWS, "command": c}}, "not allowed") for c in ("./aws", "aws ", "aw")),
        *(
            ({"exec": {**AWS, "env": [{"name": name, "value": "hunter2"}]}}, f"not set {name}")
            for name in ("PATH", "LD_PRELOAD", "PYTHONPATH", "HOME", "AWS_CONFIG_FILE", "BASH_ENV")
        ),
        *(
            ({"exec": {**AWS, "args": ["a", path]}}, r"args\[1\] names a local file")
            for path in ("/hunter2", "--ca=/a", "-f/a", "a/../../b", "~/a", "file://a", "$HOME/a")
        ),
    ],
)
def test_a_user_is_refused(user, problem):
    with pytest.raises(CredentialsError, match=f"stored: .*{problem}") as raised:
        connect(user)
    assert "hunter2" not in str(raised.value)


def test_a_ca_file_is_refused():
    with pytest.raises(CredentialsError, match="use certificate-authority-data"):
        connect({"token": "t"}, {"certificate-authority": "ca.crt"})


@pytest.mark.parametrize(
    "text",
    [b"[" * 500_000, b"a: &a [1]\nb: *a", b"a: !!bool x", b"a: b: c", b"\xff", b"", b"users: 1"],
    ids=lambda text: repr(text[:12]),
)
def test_odd_yaml_is_an_error(text):
    with pytest.raises(CredentialsError, match="stored"):
        with_kubeconfig(BASE, text, "stored", ())
