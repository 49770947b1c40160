"""Finds the KubeFedConfig to run with."""

import asyncio
from itertools import count

from kubefed_py.api import names
from kubefed_py.api.config import CONFIGS, RETIRED_GATES, ConfigSpec
from kubefed_py.api.model import InvalidError
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import AUTH_ERRORS, NotFoundError, RequestError
from kubefed_py.kube.flowcontrol import backoff
from kubefed_py.kube.tasks import Toggle
from kubefed_py.objects import Json, Key
from kubefed_py.telemetry.logs import log


async def load_config(
    client: Client, namespace: str, default: ConfigSpec, writing: Toggle
) -> ConfigSpec:
    """Read the host's config, or create it from `default`. An existing one is never rewritten."""
    key = Key(namespace, names.CONFIG_NAME)
    stored = await _find_or_create(client, key, default, writing)
    try:
        config = ConfigSpec.parse(stored.get("spec"))
    except InvalidError as error:
        raise InvalidError(f"KubeFedConfig {key}: {error}") from None
    for gate in config.feature_gates:
        if gate.name in RETIRED_GATES:
            log.warning("this feature gate is retired and does nothing; remove it", gate=gate.name)
    return config


async def _find_or_create(client: Client, key: Key, default: ConfigSpec, writing: Toggle) -> Json:
    for failures in count(1):
        try:
            if found := await client.find(CONFIGS, key):
                return found
            await writing.wait_until_on()
            return await client.create(CONFIGS, CONFIGS.manifest(key, spec=default.to_json()))
        except NotFoundError:
            raise KubeFedError(
                f"the host lacks the CRDs or namespace {key.namespace}; run `kubefedctl init`"
            ) from None
        except AUTH_ERRORS as error:
            raise KubeFedError(f"the host refuses the controller: {error}") from None
        except RequestError as error:
            log.warning("waiting for the host", error=str(error))
        await asyncio.sleep(backoff(failures, first=0.5, longest=10))
    raise AssertionError("unreachable")
