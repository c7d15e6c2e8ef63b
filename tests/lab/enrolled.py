"""A control plane as its administrator uses it."""
import json
from typing import Any

from .control_plane import ControlPlane
from .host import lockstepctl

POLICY = "/api/v1/namespaces/kube-system/configmaps/gpu-lockstep"


def patch_policy(plane: ControlPlane, data: dict[str, str | None]) -> None:
    if plane.request("GET", POLICY)[0] == 404:
        plane.api("POST", POLICY.rpartition("/")[0], {"metadata": {"name": "gpu-lockstep"}})
    plane.api("PATCH", POLICY, {"data": data})


class EnrolledPlane(ControlPlane):
    def enrol(self, *options: str) -> None:
        self.kubectl("apply", "-f", "-", *options, input=lockstepctl("manifest").stdout)

    def set_policy(self, **data: str | None) -> None:
        patch_policy(self, {"gpu-lockstep.conf" if key == "conf" else key: data[key] for key in data})

    def fleet(self, *arguments: str) -> Any:
        return lockstepctl("fleet", *arguments, env={"KUBECONFIG": f"/nowhere:{self.admin_kubeconfig}"})

    def unenrol(self) -> None:
        items = json.loads(lockstepctl("manifest", "--json").stdout)["items"]
        self.kubectl("delete", "-f", "-", input="".join(json.dumps(i) for i in items if i["kind"] != "Namespace"))
        self.request("DELETE", POLICY)
