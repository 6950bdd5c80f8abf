"""Tests that need a garbage collector and running pods. Each starts from a fresh cluster."""

import subprocess
from collections.abc import Iterator

import pytest
from kubernetes import client, config, watch


@pytest.fixture
def core() -> Iterator[client.CoreV1Api]:
    config.load_kube_config()
    yield client.CoreV1Api()
    subprocess.run(["kwokctl", "reset"], check=True)


def test_a_pod_runs_and_goes_with_its_owner(core: client.CoreV1Api) -> None:
    owner = core.create_namespaced_config_map("default", {"metadata": {"name": "owner"}})
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.metadata.uid}
    pod = {
        "metadata": {"name": "web", "ownerReferences": [reference]},
        "spec": {"containers": [{"name": "web", "image": "nginx"}]},
    }
    core.create_namespaced_pod("default", pod)

    events = watch.Watch().stream(core.list_namespaced_pod, "default", timeout_seconds=120)
    assert any(event["object"].status.phase == "Running" for event in events)
    core.delete_namespaced_config_map("owner", "default")
    assert any(event["type"] == "DELETED" for event in events)


@pytest.mark.parametrize("attempt", range(2))
def test_a_name_is_free_again_despite_its_finalizer(core: client.CoreV1Api, attempt: int) -> None:
    metadata = {"name": "held", "finalizers": ["example.com/never"]}
    core.create_namespaced_config_map("default", {"metadata": metadata, "data": {"n": str(attempt)}})
    core.delete_namespaced_config_map("held", "default")
    assert core.read_namespaced_config_map("held", "default").metadata.deletion_timestamp
