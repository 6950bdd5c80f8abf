"""The pytest fixtures `kwok` and `kwok_cluster`."""

import sys
from collections.abc import Iterator

import pytest

from kwok_rs.cluster import Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    clock = ["--clock=virtual"] if sys.platform == "linux" else []
    parser.addini("kwok_flags", "flags of `kwokctl create cluster`", type="args", default=["--nodes=1", *clock])


@pytest.fixture(scope="session")
def kwok_cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """One cluster for the whole run. Set it up in a session fixture of yours, and call `mark()`."""
    with pytest.MonkeyPatch.context() as patch:
        # Paths among the flags are relative to the file that has them.
        patch.chdir(pytestconfig.inipath.parent if pytestconfig.inipath else pytestconfig.rootpath)
        cluster = Cluster(*pytestconfig.getini("kwok_flags"))
    with cluster:
        yield cluster


@pytest.fixture
def kwok(kwok_cluster: Cluster, monkeypatch: pytest.MonkeyPatch) -> Iterator[Cluster]:
    """That cluster, with KUBECONFIG set for programs that the test starts. It is reset after the test."""
    monkeypatch.setenv("KUBECONFIG", kwok_cluster.kubeconfig)
    yield kwok_cluster
    kwok_cluster.reset()
