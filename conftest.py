"""Options and fixtures for both test suites."""

import gc
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("e2e.addons", "e2e.harness", "e2e.image", "e2e.soak")
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # the tests and their tables stay to the end, and need not be examined again


def pytest_addoption(parser):
    group = parser.getgroup("e2e", "run e2e on throwaway clusters of your own, not on a sandbox")
    group.addoption("--kubeconfig", help="the file that holds their contexts")
    group.addoption("--host-context")
    group.addoption("--member-contexts", help="three, separated by commas")
    parser.addoption("--kubernetes-version", help="of the sandbox, as for `sandbox up`")
    parser.addoption("--upstream", help="the folder of add-ons for e2e/addons; see docs/testing.md")
    parser.addoption("--image-archive", help="the image for e2e/image, as `docker save` writes it")
    parser.addoption("--argocd", action="store_true", help="let Argo CD run our health check")
    group = parser.getgroup("soak", "the random test")
    group.addoption("--soak-minutes", type=float, default=0, help="0 is the short run")
    group.addoption("--soak-seed", type=int, default=1)
    group.addoption("--edits", type=int, default=2, help="of each template, in test_equality.py")


@pytest.fixture(scope="session")
def shared():
    """Reference data that may lie beside the checkout. Tests that need it skip without it."""
    folder = Path(__file__).parent.parent / "shared"
    return folder if folder.is_dir() else pytest.skip("no reference data beside the checkout")
