import json
import shutil
import tempfile
from pathlib import Path

import pytest

from lab.control_plane import ControlPlane
from lab.host import lockstepctl
from lab.rig import Rig

POLICY = "/api/v1/namespaces/kube-system/configmaps/gpu-lockstep"


class EnrolledPlane(ControlPlane):
    def enrol(self):
        self.kubectl("apply", "-f", "-", input=lockstepctl("manifest").stdout)

    def set_policy(self, **data):
        self.api("PATCH", POLICY, {"data": {"gpu-lockstep.conf" if key == "conf" else key: data[key] for key in data}})

    def fleet(self, *arguments):
        return lockstepctl("fleet", *arguments, env={"KUBECONFIG": f"/nowhere:{self.admin_kubeconfig}"})

    def unenrol(self):
        items = json.loads(lockstepctl("manifest", "--json").stdout)["items"]
        self.kubectl("delete", "-f", "-", input="".join(json.dumps(i) for i in items if i["kind"] != "Namespace"))


@pytest.fixture(scope="session")
def plane():
    with EnrolledPlane() as plane:
        plane.enrol()
        yield plane


@pytest.fixture
def make_rig(plane):
    rigs = []

    def make():
        # Not under pytest's own folder, whose paths are too long for a socket.
        rigs.append(Rig(plane, Path(tempfile.mkdtemp(prefix="gpu-lockstep-rig."))))
        return rigs[-1]

    yield make
    plane.set_policy(conf="", paused=None, **{"Big_1.conf": None})
    for rig in rigs:
        try:
            rig.close()
        finally:
            shutil.rmtree(rig.folder)


@pytest.fixture
def rig(make_rig):
    return make_rig()
