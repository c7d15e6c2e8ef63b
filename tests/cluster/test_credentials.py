"""Kubeconfigs in every form and place, against the real API server's TLS and authentication."""
import base64
import json
import socket
import socketserver
import threading
from contextlib import suppress

import pytest
import yaml

from lab.common import run, wait_for, write
from lab.control_plane import TOKEN, TOKEN_NODE
from lab.host import script


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def plugin(rig, status):
    write(rig.folder / "credential", json.dumps({"kind": "ExecCredential", "status": status}))
    script(rig.folder / "plugin", f'echo "$1 $FLAVOUR $KUBERNETES_EXEC_INFO" >>{rig.folder}/runs\n'
           f"ls -l /proc/$$/fd >>{rig.folder}/descriptors; echo noise >&2; cat {rig.folder}/credential")
    return {"exec": {"command": "./plugin", "args": ["a b"], "env": [{"name": "FLAVOUR", "value": "mild"}]}}


def inline(rig):
    return rig.plane.kubeconfig(None,
                                {"certificate-authority": "", "certificate-authority-data": encoded(rig.plane.ca)},
                                {"client-certificate-data": encoded(rig.pem), "client-key-data": encoded(rig.pem)})


def as_yaml(text):
    return yaml.safe_dump(json.loads(text))


def relative(rig):
    write(rig.folder / "pki/own.pem", rig.pem.read_text())
    return rig.plane.kubeconfig(None, user={"client-certificate": "pki/own.pem", "client-key": "./pki/own.pem"})


FORMS = {
    "JSON with paths": lambda rig: rig.plane.kubeconfig(rig.pem),
    "YAML with inline data": lambda rig: as_yaml(inline(rig)),
    "as Windows saves it": lambda rig: "\ufeff" + as_yaml(inline(rig)).replace("\n", "\r\n"),
    "relative paths": relative,
    "tls-server-name": lambda rig: rig.plane.kubeconfig(rig.pem, {
        "server": f"https://localhost:{rig.plane.port}/", "tls-server-name": "api.lab.test"}),
    "told not to verify": lambda rig: rig.plane.kubeconfig(rig.pem, {
        "certificate-authority": None, "insecure-skip-tls-verify": True}),
    "plugin with a certificate": lambda rig: rig.plane.kubeconfig(None, user=plugin(rig, {
        "clientCertificateData": rig.pem.read_text(), "clientKeyData": rig.pem.read_text()})),
}

TOKEN_FORMS = {
    "token": lambda rig: {"token": TOKEN},
    "token file": lambda rig: {"tokenFile": str(write(rig.folder / "token", f"{TOKEN}\n"))},
    "plugin": lambda rig: plugin(rig, {"token": TOKEN}),
}


def sees_its_pod(rig, *arguments):
    status, plan = rig.host.ask("plan", *arguments)
    assert (status, [pod["name"] for pod in plan["pods"]]) == (0, ["cpu"]), plan


def complaint(rig):
    status, plan = rig.plan()
    assert status == 4 and TOKEN not in json.dumps(plan)
    return plan["blockers"][0]["message"]


@pytest.mark.parametrize("form", FORMS)
def test_form(rig, form):
    rig.add_pod("cpu")
    write(rig.kubeconfig, FORMS[form](rig))
    sees_its_pod(rig, "--kubeconfig", rig.kubeconfig)


@pytest.mark.parametrize("form", TOKEN_FORMS)
def test_a_token_gives_the_nodes_name_too(rig, form):
    rig.add_pod("cpu", nodeName=TOKEN_NODE)
    write(rig.kubeconfig, rig.plane.kubeconfig(None, user=TOKEN_FORMS[form](rig)))
    sees_its_pod(rig, "--kubeconfig", rig.kubeconfig)


def test_an_administrators_context_and_node(rig):
    rig.add_pod("cpu")
    write(rig.kubeconfig, rig.plane.kubeconfig(rig.plane.admin))
    assert "is that of admin, not of a node" in complaint(rig)
    write(rig.kubeconfig, rig.kubeconfig.read_text().replace('"current-context": "lab"', '"current-context": "gone"'))
    sees_its_pod(rig, "--kubeconfig", rig.kubeconfig, "--context", "lab", "--node", rig.name)


def test_a_path_prefix(rig):
    def strip(exchange):
        exchange.path = exchange.path.partition("/k8s/clusters/c1")[2]

    rig.add_pod("cpu")
    rig.proxy.meddle = strip
    write(rig.kubeconfig, rig.plane.kubeconfig(None, {"server": f"{rig.proxy.url}/k8s/clusters/c1/"}))
    sees_its_pod(rig, "--kubeconfig", rig.kubeconfig)


def test_an_ipv6_server_behind_a_proxy(rig):
    """The proxy is ours and leads to the API server whatever it is asked for, so the machine needs no IPv6."""
    asked = set()

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.add(" ".join(self.request.recv(4096).decode().split()[:2]))
            with socket.create_connection(("127.0.0.1", rig.plane.port)) as server:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=pump, args=(server, self.request), daemon=True).start()
                pump(self.request, server)

    rig.add_pod("cpu")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as tunnel:
        threading.Thread(target=tunnel.serve_forever, args=(0.05,), daemon=True).start()
        write(rig.kubeconfig, rig.plane.kubeconfig(rig.pem, {
            "server": f"https://[::1]:{rig.plane.port}", "tls-server-name": "api.lab.test",
            "proxy-url": f"http://127.0.0.1:{tunnel.server_address[1]}"}))
        try:
            sees_its_pod(rig, "--kubeconfig", rig.kubeconfig)
        finally:
            tunnel.shutdown()
    assert asked == {f"CONNECT [::1]:{rig.plane.port}"}


@pytest.mark.parametrize("path", [
    "etc/kubernetes/kubelet.conf", "var/lib/kubelet/kubeconfig", "var/lib/k0s/kubelet.conf",
    "var/lib/rancher/k3s/agent/kubelet.kubeconfig", "var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "var/snap/microk8s/current/credentials/kubelet.config",
])
def test_found_with_no_configuration(rig, path):
    rig.add_pod("cpu")
    rig.host.write("etc/kubernetes/kubeconfig", "only for bootstrapping")
    rig.host.write(path, inline(rig))
    sees_its_pod(rig)


@pytest.mark.parametrize("arguments", [("--kubeconfig=/opt/own",), ("--kubeconfig", "/opt/own", "-v")])
def test_the_running_kubelet_knows_best(rig, arguments):
    rig.add_pod("cpu")
    rig.host.write("etc/kubernetes/kubelet.conf", "left over")
    rig.host.write("opt/own", inline(rig))
    rig.host.add_process(50, "kubelet", arguments=("kubelet", "--bootstrap-kubeconfig=/x", *arguments))
    sees_its_pod(rig)


def other_authority(rig):
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=other", "-keyout", "/dev/null",
        "-out", rig.folder / "other.crt")
    return rig.plane.kubeconfig(rig.pem, {"certificate-authority": "other.crt"})


UNTRUSTED = "SSL peer certificate"
FAULTS = {
    "another authority": (other_authority, UNTRUSTED),
    "no authority": (lambda rig: rig.plane.kubeconfig(rig.pem, {"certificate-authority": None}), UNTRUSTED),
    "another name": (lambda rig: rig.plane.kubeconfig(rig.pem, {"tls-server-name": "other.test"}), UNTRUSTED),
    "refused token": (lambda rig: rig.plane.kubeconfig(None, user={"token": f"{TOKEN}x"}), "refuses the credential in"),
    "token with a header in it": (lambda rig: rig.plane.kubeconfig(None, user={"token": f"{TOKEN}\r\nA: b"}),
                                  "control"),
    "malformed": (lambda rig: f"a: 1\nusers:\n- token: {TOKEN}\n\tb: [", "kubeconfig:4: "),
    "empty": (lambda rig: "", "kubeconfig:1: the document is empty"),
    "key is gone": (lambda rig: rig.plane.kubeconfig(rig.pem, user={"client-key": "gone"}), "/gone: No such file"),
    "user is gone": (lambda rig: rig.plane.kubeconfig(rig.pem).replace('"user": "lab"', '"user": "x"'), 'no user "x"'),
    "plugin fails": (lambda rig: rig.plane.kubeconfig(None, user={"exec": {
        "command": str(script(rig.folder / "plugin", f"echo {TOKEN}; exit 7"))}}), "plugin exited 7"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_named(rig, fault):
    make, says = FAULTS[fault]
    write(rig.kubeconfig, make(rig))
    assert says in complaint(rig)


@pytest.mark.slow
def test_a_refused_credential_is_said_once_and_rotation_ends_it(rig):
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj",
        f"/O=system:nodes/CN=system:node:{rig.name}",
        "-keyout", rig.folder / "key", "-out", rig.folder / "crt")
    write(rig.folder / "old.pem", (rig.folder / "crt").read_text() + (rig.folder / "key").read_text())
    (current := rig.folder / "current.pem").symlink_to("old.pem")
    write(rig.kubeconfig, rig.plane.kubeconfig(current))
    rig.add_pod("holder")
    rig.upgrade()
    rig.start()

    rig.await_state("waiting", "401 Unauthorized")
    rig.closing.wait(3)
    assert rig.log().count("401 Unauthorized") == 1 and "holder" in rig.pods()
    rig.assert_as_found()

    current.unlink()
    current.symlink_to(rig.pem)
    rig.await_healthy()


def test_a_plugin_is_run_again_when_its_credential_expires(rig):
    write(rig.kubeconfig, rig.plane.kubeconfig(None, user=plugin(rig, {
        "clientCertificateData": rig.pem.read_text(), "clientKeyData": rig.pem.read_text(),
        "expirationTimestamp": "2020-01-01T00:00:00.5Z"})))
    rig.start()
    wait_for("the node's label", lambda: "gpu-lockstep.io/state" in rig.node()["metadata"]["labels"])
    runs = (rig.folder / "runs").read_text().splitlines()
    assert runs[0].startswith("a b mild {") and '"interactive":false' in runs[0]

    rig.closing.wait(1.1)
    rig.upgrade()
    rig.await_healthy()
    assert len((rig.folder / "runs").read_text().splitlines()) > len(runs)
    assert "socket:" not in (rig.folder / "descriptors").read_text()
    assert "PRIVATE KEY" not in rig.log() and "noise" not in rig.log()
