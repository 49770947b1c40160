"""Untrusted kubeconfigs, whose author may not read local files or choose what is run."""

import re
from collections.abc import Container
from dataclasses import replace
from urllib.parse import unquote

import yaml

from kubefed_py.kube.connection import Connection, CredentialsError
from kubefed_py.kube.credentials import Plugin
from kubefed_py.kube.kubeconfig import FILE_FIELDS, Kubeconfig, cluster_info

# No list of harmful names could be whole: every runtime and cloud SDK adds its own.
PLUGIN_VARIABLES = frozenset(
    {
        *("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_STS_REGIONAL_ENDPOINTS"),
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
        *("AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME"),
        *("AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_TENANT_ID", "AAD_LOGIN_METHOD"),
        *("AAD_SERVICE_PRINCIPAL_CLIENT_ID", "AAD_SERVICE_PRINCIPAL_CLIENT_SECRET"),
        *("CLOUDSDK_CORE_ACCOUNT", "CLOUDSDK_CORE_PROJECT"),
    }
)
_PATH = re.compile(r"(^-\w|^|[=,@\s])(/|\./|~[\w-]*/|\$\{?\w|fileb?:)|\.\./", re.IGNORECASE)
_DEEPEST = 20


def with_kubeconfig(
    base: Connection, text: bytes, source: str, allowed_plugins: Container[str]
) -> Connection:
    """Add the user of a kubeconfig's current context to `base`, and its CA if `base` has none."""
    _check_plain(text, source)
    config = Kubeconfig.parse(text, source)
    for entry in (*config.clusters.values(), *config.users.values()):
        for name in filter(entry.get, FILE_FIELDS):
            inline = "token" if name == "tokenFile" else f"{name}-data"
            raise CredentialsError(f"{source}: {name} names a local file; use {inline}")
    context = next(iter(config.contexts)) if len(config.contexts) == 1 else None
    cluster, user = config.entries(context)
    for name in filter(user.get, ("auth-provider", "username")):
        raise CredentialsError(f"{source}: {name} is refused; use a token, a certificate or exec")
    own = config.fixed_connection(context)
    connection = replace(
        base,
        ca=base.ca or own.ca,
        server_name=own.server_name,
        token=own.token,
        certificate=own.certificate,
        key=own.key,
    )
    if own.token or own.certificate:
        return connection
    if not user.get("exec"):
        raise CredentialsError(f"{source}: its user has no token, client certificate or exec")
    try:
        plugin = Plugin.parse(user["exec"], cluster_info(connection, cluster), attended=False)
        _check_plugin(plugin, allowed_plugins)
    except CredentialsError as error:
        raise CredentialsError(f"{source}: {error}") from None
    return replace(connection, issuer=plugin)


def _check_plugin(plugin: Plugin, allowed: Container[str]) -> None:
    if plugin.command not in allowed:
        raise CredentialsError(
            f"the plugin {plugin.command} is not allowed; "
            "if you trust it, name it with --allow-exec-plugin"
        )
    for name in sorted(plugin.env.keys() - PLUGIN_VARIABLES):
        raise CredentialsError(f"exec.env may not set {name}; set it where the plugin runs")
    for index, argument in enumerate(plugin.arguments):
        if _PATH.search(unquote(argument)):
            raise CredentialsError(
                f"exec.args[{index}] names a local file; move it into a script, and allow that"
            )


def _check_plain(text: bytes, source: str) -> None:
    """Refuse deep nesting, which overflows the parser, and aliases, which can be gigabytes."""
    depth = 0
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST or getattr(event, "anchor", None) or getattr(event, "tag", None):
                raise CredentialsError(
                    f"{source}: has YAML anchors, tags or deep nesting; "
                    "store the output of `kubectl config view --minify --flatten`"
                )
    except yaml.YAMLError:
        return  # loading says where
