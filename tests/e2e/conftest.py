import contextlib

import pytest

from tests.e2e.harness import Workspace
from tests.e2e.loopback_hub import LoopbackHub


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def hub():
    with contextlib.closing(LoopbackHub()) as running:
        yield running


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    """The tiny job on one rank, in float32, with no option turned on."""
    return Workspace(tmp_path_factory.mktemp("baseline")).train(1)
