"""Enrolment and the policy, with the real kubectl. Each test starts on a cluster that has neither."""
import json
from pathlib import Path

import pytest

from lab.common import wait_for
from lab.enrolled import POLICY

RELEASED_MANIFEST = Path(__file__).with_name("manifest-0.1.0.yaml")
SETTINGS = {"gpu-lockstep.conf": "[Repair]\nBlackout=2026-12-24..2099-01-02\n[Packages]\nUpgrades=gate\n",
            "big.conf": "[Fleet]\nMaxUnavailable=2\n", "paused": "not this week"}
OWN_POLICY = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "gpu-lockstep", "namespace": "kube-system"},
              "data": SETTINGS}
SERVER_SIDE = ["--server-side", "--force-conflicts"]


@pytest.fixture(autouse=True)
def bare_cluster(plane):
    plane.unenrol()
    yield
    plane.request("DELETE", POLICY)
    plane.enrol()


def by_patch(plane):
    plane.set_policy(**SETTINGS)


def by_apply(plane):
    plane.kubectl("apply", "-f", "-", input=json.dumps(OWN_POLICY))


@pytest.mark.parametrize("options", [[], SERVER_SIDE], ids=["client-side", "server-side"])
@pytest.mark.parametrize("edit", [by_patch, by_apply])
@pytest.mark.parametrize("enrolled_by", ["0.1.0", "today"])
def test_applying_the_manifest_never_changes_a_policy(plane, enrolled_by, edit, options):
    if enrolled_by == "today":
        plane.enrol(*options)
    else:
        plane.kubectl("apply", "-f", RELEASED_MANIFEST, *options)
    edit(plane)
    before = plane.api("GET", POLICY)

    plane.enrol(*options)
    assert plane.api("GET", POLICY) == before and before["data"] == SETTINGS


def test_the_manifest_alone_enrols_and_a_later_policy_applies(plane, rig):
    plane.enrol()
    assert plane.request("GET", POLICY)[0] == 404
    rig.upgrade()
    rig.start()
    rig.await_healthy()
    wait_for("an idle fleet", lambda: json.loads(plane.fleet("--json").stdout)["rollout"] == "idle")

    plane.set_policy(conf="[Repair]\nRebot=always\n")
    wait_for("the policy to be read", lambda: "unknown key Rebot=" in rig.log())


def test_a_fleet_with_no_policy_can_be_paused(plane, rig):
    assert "not enrolled" in plane.fleet("pause", "not today").stderr
    assert plane.request("GET", POLICY)[0] == 404

    plane.enrol()
    assert plane.fleet("pause", "not today").returncode == 0
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "not today")

    assert plane.fleet("resume").returncode == 0
    rig.await_healthy()


def test_grants_alone_do_not_enrol(plane, rig):
    """With no RBAC, as MicroK8s comes, every node has them."""
    plane.enrol()
    plane.kubectl("-n", "kube-system", "delete", "configmap", "gpu-lockstep-enrolled")
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "not enrolled")
    assert not rig.is_cordoned()

    plane.enrol()
    rig.await_healthy()


def test_a_cluster_with_the_released_manifest_is_enrolled_by_its_policy(plane, rig):
    plane.kubectl("apply", "-f", RELEASED_MANIFEST)
    plane.api("DELETE", POLICY)
    rig.upgrade()
    rig.start()
    rig.await_state("waiting", "not enrolled")

    plane.set_policy(conf="")
    rig.await_healthy()
