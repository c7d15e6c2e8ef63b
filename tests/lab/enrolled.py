"""A control plane as its administrator uses it."""
import json
from typing import Any

from .control_plane import ControlPlane
from .host import lockstepctl

POLICY = "/api/v1/namespaces/kube-system/configmaps/gpu-lockstep"


class EnrolledPlane(ControlPlane):
    def enrol(self) -> None:
        self.kubectl("apply", "-f", "-", input=lockstepctl("manifest").stdout)

    def set_policy(self, **data: str | None) -> None:
        self.api("PATCH", POLICY,
                 {"data": {"gpu-lockstep.conf" if key == "conf" else key: data[key] for key in data}})

    def fleet(self, *arguments: str) -> Any:
        return lockstepctl("fleet", *arguments, env={"KUBECONFIG": f"/nowhere:{self.admin_kubeconfig}"})

    def unenrol(self) -> None:
        items = json.loads(lockstepctl("manifest", "--json").stdout)["items"]
        self.kubectl("delete", "-f", "-", input="".join(json.dumps(i) for i in items if i["kind"] != "Namespace"))
