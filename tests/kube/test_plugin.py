import asyncio
import json
import math

import pytest

from kubefed_py.kube import credentials
from kubefed_py.kube.connection import CredentialsError
from kubefed_py.kube.credentials import Plugin, Renewal

VERSION = "client.authentication.k8s.io/v1"


def shell(script="", *, attended=False, **spec):
    spec = {"apiVersion": VERSION, "command": "sh", "args": ["-c", script], **spec}
    return Plugin.parse(spec, {}, attended=attended)


def answer(**status):
    return json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})


@pytest.mark.parametrize(
    ("expiry", "renew_at"),
    [
        pytest.param(None, math.inf, id="until refused"),
        pytest.param("1970-01-01T00:15:00Z", 870, id="a little early"),
        pytest.param("1970-01-01T00:00:20Z", 10, id="half of a short life"),
        pytest.param("1969-01-01T00:00:00Z", 1, id="not for every request"),
    ],
)
def test_expiry(expiry, renew_at):
    assert shell().read(answer(token="t", expirationTimestamp=expiry), 0).renew_at == renew_at


@pytest.mark.parametrize(
    "output",
    [
        "hunter2",
        '["hunter2"]',
        answer(clientKeyData="hunter2"),
        answer(token="hunter2\0"),
        answer(token="t", expirationTimestamp="hunter2"),
    ],
)
def test_bad_output_is_never_quoted(output):
    with pytest.raises(CredentialsError) as raised:
        shell().read(output, 0)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("attended", "shown"), [(True, "log in\n"), (False, "")])
async def test_only_a_person_sees_its_stderr(capfd, attended, shown):
    with pytest.raises(CredentialsError, match="the plugin sh exited with 3"):
        await shell("echo log in >&2; exit 3", attended=attended).issue()
    assert capfd.readouterr().err == shown


async def test_a_plugin_that_hangs_or_needs_a_terminal_fails(monkeypatch):
    monkeypatch.setattr(credentials, "_UNATTENDED_TIMEOUT", 0.2)
    with pytest.raises(CredentialsError, match="did not finish"):
        await shell("sleep 600; true").issue()
    with pytest.raises(CredentialsError, match="needs a terminal"):
        await shell(interactiveMode="Always").issue()


async def test_requests_share_one_run_until_it_is_refused(tmp_path):
    runs = tmp_path / "runs"
    renewal = Renewal(shell(f"printf x >> {runs}; echo '{answer(token='t')}'"), None)
    first, *_ = await asyncio.gather(*(renewal.current() for _ in range(5)))
    assert (await renewal.current(), runs.read_text()) == (first, "x")
    for _ in range(2):
        renewal.refused(first)
        await renewal.current()
    assert runs.read_text() == "xx"
