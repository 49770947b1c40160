import base64

import pytest

from kubefed_py.redact import masked, masked_object, publishable, secret_values


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    ("stored", "message", "expected"),
    [
        pytest.param(encoded("hunter2"), "bad: aHVudGVyMg==", "bad: ***", id="encoded"),
        pytest.param(encoded("hunter2\n"), "bad: xhunter2", "bad: x***", id="decoded"),
        pytest.param(encoded('hun"\nter2'), r'bad: "hun\"\nter2"', 'bad: "***"', id="quoted"),
        pytest.param(
            encoded("a<b&c>d"), r"bad: a\u003cb\u0026c\u003ed", "bad: ***", id="Go's JSON"
        ),
        pytest.param("not base64!", "bad: not base64!", "bad: ***", id="never encoded"),
        pytest.param(encoded("a"), "bad: a", "bad: ***", id="short"),
        pytest.param([1], "expected string, got &{[1]}", "expected string, got another type"),
        pytest.param("", "bad: x", "bad: x", id="empty"),
    ],
)
def test_a_secrets_values_are_masked(stored, message, expected):
    assert publishable(message, {"kind": "Secret", "data": {"key": stored}}) == expected
    assert publishable(message, {"kind": "ConfigMap", "data": {"key": stored}}) == message


def test_text_becomes_one_bounded_line_that_keeps_both_ends():
    line = publishable(f"start\n\x1b[2J\u2028 {'x' * 5000} is immutable")
    assert line.startswith("start [2J x")
    assert line.endswith("x is immutable")
    assert len(line) < 700


@pytest.mark.parametrize("quoted", ["hunter2", encoded("hunter2")])
@pytest.mark.parametrize(
    "secret", [{"data": {"key": encoded("hunter2")}}, {"stringData": {"key": "hunter2"}}]
)
def test_a_federated_secrets_values_are_masked_in_either_form(secret, quoted):
    values = secret_values({"kind": "FederatedSecret", "spec": {"template": secret}})
    assert masked(f"bad: {quoted}", values) == "bad: ***"


def test_a_masked_object_keeps_only_its_identity():
    def config_map(value):
        metadata = {"name": "web", "namespace": "shop", "labels": {"a": value}}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "items": [value]}

    assert masked_object(config_map("hunter2")) == config_map("***")
