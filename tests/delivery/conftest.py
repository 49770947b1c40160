import pytest

from e2e.harness.sops import Sops
from kubefed_py.sandbox import binaries


@pytest.fixture(scope="session")
async def kustomize():
    return str(await binaries.kustomize(print))


@pytest.fixture(scope="session")
async def sops(tmp_path_factory):
    return await Sops.fetch(tmp_path_factory.mktemp("sops"))
