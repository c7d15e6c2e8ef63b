"""A real etcd, API server, controller manager and scheduler, on loopback."""
import http.client
import json
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from . import programs
from .common import free_port, LabError, progress, run, stop, wait_for, write
from .guest import API_ADDRESS

CONTROLLERS = "disruption,garbagecollector,deployment,replicaset,daemonset,namespace"
EC_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
TOKEN, TOKEN_NODE = "lab-token-0123456789", "token-node"


class ControlPlane:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gpu-lockstep-cluster."))
        self.port, self.etcd_port = free_port(), free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.ca = self.folder / "ca.crt"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

        # Python 3.13 trusts no authority without a key usage.
        run("openssl", "req", "-x509", *EC_KEY, "-subj", "/CN=lab", "-addext", "keyUsage=keyCertSign",
            "-keyout", self.folder / "ca.key", "-out", self.ca)
        run("openssl", "genrsa", "-out", self.folder / "accounts.key", "2048")
        self.serving = self.certificate("server", "/CN=server",
                                        f"subjectAltName=IP:127.0.0.1,IP:{API_ADDRESS},DNS:api.lab.test")
        self.admin = self.certificate("admin", "/O=system:masters/CN=admin")
        self.admin_kubeconfig = write(self.folder / "admin.conf", self.kubeconfig(self.admin))
        self.admin_tls = self.tls(self.admin)

    def __enter__(self) -> "ControlPlane":
        progress("starting etcd and Kubernetes' control plane")
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.power_off()
        shutil.rmtree(self.folder)

    def power_off(self) -> None:
        while self.processes:
            stop(self.processes.popitem()[1])

    def save(self, name: str) -> None:
        """All of its state is in etcd."""
        self.power_off()
        run("cp", "-a", "--sparse=always", self.folder / "etcd", self.folder / name)

    def restore(self, name: str) -> None:
        shutil.rmtree(self.folder / "etcd")
        run("cp", "-a", self.folder / name, self.folder / "etcd")
        self.start()

    def certificate(self, name: str, subject: str, extension: str = "extendedKeyUsage=clientAuth") -> Path:
        """Certificate and key in one file, as kubeadm's kubelet has them."""
        key, pem = self.folder / f"{name}.key", self.folder / f"{name}.pem"
        run("openssl", "req", "-x509", *EC_KEY, "-subj", subject, "-CA", self.ca, "-CAkey", self.folder / "ca.key",
            "-addext", extension, "-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", pem)
        return write(pem, pem.read_text() + key.read_text(), 0o600)

    def node_certificate(self, name: str) -> Path:
        return self.certificate(name, f"/O=system:nodes/CN=system:node:{name}")

    def tls(self, pem: Path) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        context.load_cert_chain(pem)
        return context

    def kubeconfig(self, pem: Path | None, cluster: dict[str, Any] | None = None,
                   user: dict[str, Any] | None = None) -> str:
        credential = {"client-certificate": str(pem), "client-key": str(pem)} if pem else {}
        return json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": {"server": self.server, "certificate-authority": str(self.ca),
                                                     **(cluster or {})}}],
            "users": [{"name": "lab", "user": {**credential, **(user or {})}}],
        }, indent=1)

    def spawn(self, program: Path, *arguments: str) -> None:
        with open(self.folder / f"{program.name}.log", "ab") as log:
            self.processes[program.name] = subprocess.Popen([program, *arguments], stdin=subprocess.DEVNULL,
                                                            stdout=log, stderr=log)

    def start(self) -> None:
        clients, peers = f"http://127.0.0.1:{self.etcd_port}", f"http://127.0.0.1:{free_port()}"
        self.spawn(programs.etcd(), f"--data-dir={self.folder}/etcd", f"--listen-client-urls={clients}",
                   f"--advertise-client-urls={clients}", f"--listen-peer-urls={peers}",
                   f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}")
        self.start_api_server()

        common = [f"--kubeconfig={self.admin_kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self.spawn(programs.kubernetes("kube-controller-manager"), *common, f"--controllers={CONTROLLERS}")
        self.spawn(programs.kubernetes("kube-scheduler"), *common)

    def start_api_server(self) -> None:
        tokens = write(self.folder / "tokens", f"{TOKEN},system:node:{TOKEN_NODE},1,system:nodes\n")
        self.spawn(
            programs.kubernetes("kube-apiserver"), f"--etcd-servers=http://127.0.0.1:{self.etcd_port}",
            "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged",
            f"--tls-cert-file={self.serving}", f"--tls-private-key-file={self.serving}", f"--client-ca-file={self.ca}",
            f"--token-auth-file={tokens}", "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            # Their controllers do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--service-account-issuer=lab", f"--service-account-key-file={self.folder}/accounts.key",
            f"--service-account-signing-key-file={self.folder}/accounts.key")

        def is_ready() -> bool:
            if self.processes["kube-apiserver"].poll() is not None:
                raise LabError(f"the API server has ended: {(self.folder / 'kube-apiserver.log').read_text()[-2000:]}")
            try:
                return self.request("GET", "/readyz")[0] == 200
            except OSError:
                return False

        wait_for("the API server", is_ready, timeout=180)

    def stop_api_server(self) -> None:
        stop(self.processes.pop("kube-apiserver"))

    def request(self, method: str, path: str, body: Any = None) -> tuple[int, bytes]:
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.admin_tls, timeout=60)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        if method == "PATCH" and path.endswith("/status"):
            kind = "application/strategic-merge-patch+json"
        try:
            connection.request(method, path, None if body is None else json.dumps(body), {"Content-Type": kind})
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def api(self, method: str, path: str, body: Any = None) -> Any:
        status, text = self.request(method, path, body)
        if status >= 300:
            raise LabError(f"{method} {path} gave {status}: {text.decode()}")
        return json.loads(text)

    def items(self, path: str) -> list[Any]:
        return list(self.api("GET", path)["items"])

    def kubectl(self, *arguments: str, **options: Any) -> str:
        return run(programs.kubernetes("kubectl"), f"--kubeconfig={self.admin_kubeconfig}",
                   f"--cache-dir={self.folder}/kubectl", *arguments, **options).stdout

    def slots(self) -> list[Any]:
        return self.items("/api/v1/namespaces/gpu-lockstep/configmaps?labelSelector=gpu-lockstep.io/slot")

    def run_workload(self, kind: str, namespace: str, name: str, spec: dict[str, Any], **more: Any) -> None:
        """A Deployment or DaemonSet whose pods have the label app=NAME."""
        self.api("POST", f"/apis/apps/v1/namespaces/{namespace}/{kind}s", {
            "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": {"app": name}}, **more,
                     "template": {"metadata": {"labels": {"app": name}}, "spec": spec}}})
