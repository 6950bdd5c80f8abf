"""Run by the end-to-end tests, with the wheel installed and a cluster of two nodes on the virtual clock."""

import os
import sys
import time
from datetime import datetime, timedelta, timezone

import pytest
from kubernetes import client, config

from kwok_rs import Cluster, KwokError


@pytest.fixture(scope="session", autouse=True)
def prepared(kwok_cluster):
    kwok_cluster.kubectl("create", "configmap", "marked")
    kwok_cluster.mark()


@pytest.mark.parametrize("round", [1, 2])
def test_a_job_runs_in_a_clean_cluster(kwok, round):
    api = config.new_client_from_config(kwok.kubeconfig)
    core, batch = client.CoreV1Api(api), client.BatchV1Api(api)
    assert os.environ["KUBECONFIG"] == kwok.kubeconfig
    assert len(core.list_node().items) == 2
    assert core.list_namespaced_pod("default").items == []
    core.delete_namespaced_config_map("marked", "default")

    pod = {
        "metadata": {"annotations": {"kwok.sim/run-for": "2m"}},
        "spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "app"}]},
    }
    batch.create_namespaced_job("default", {"metadata": {"name": "train"}, "spec": {"template": pod}})
    kwok.advance(timedelta(minutes=10), step="5s", until="job/train:condition=Complete")
    status = batch.read_namespaced_job("train", "default").status
    assert status.completion_time - status.start_time >= timedelta(minutes=2)
    assert kwok.now() >= status.completion_time
    assert kwok.now() > datetime.now(timezone.utc)


def test_a_program_joins_the_clock(kwok, tmp_path):
    sleeper = "import sys, time; end = time.time() + 120; open(sys.argv[1], 'w').close(); time.sleep(end - time.time())"
    started = tmp_path / "started"
    member = kwok.spawn(sys.executable, "-c", sleeper, started)
    while member.poll() is None and not started.exists():
        time.sleep(0.05)
    kwok.advance("130s", step="5s")
    assert member.wait(60) == 0


def test_a_failed_command_says_why(kwok):
    with pytest.raises(KwokError, match="not found"):
        kwok.kubectl("get", "pod", "absent")


def test_a_wrong_flag_is_named():
    with pytest.raises(KwokError, match="--no-such-flag"):
        Cluster("--no-such-flag")
