"""An admission webhook for the evictions in one namespace, on loopback, which the real API server calls."""
import json
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Callable

from .common import wait_for
from .control_plane import ControlPlane

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


class Handler(BaseHTTPRequestHandler):
    server: "Webhook"

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        self.server.was_called.set()
        refusal = self.server.judge(request["name"], request["dryRun"])
        review["response"] = {"uid": request["uid"], "allowed": not refusal,
                              "status": {"code": self.server.code, "message": refusal}}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Webhook(ThreadingHTTPServer):
    """`judge` gets the pod's name and whether it is a dry run, and returns why it refuses, or nothing."""

    def __init__(self, plane: ControlPlane, namespace: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.plane, self.namespace, self.code = plane, namespace, 403
        self.judge: Callable[[str, bool], str | None] = lambda pod, dry_run: None
        self.was_called = threading.Event()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(plane.serving)
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self) -> "Webhook":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        self.plane.api("POST", CONFIGURATIONS, {"metadata": {"name": self.namespace}, "webhooks": [{
            "name": "evictions.lab.test", "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun",
            "clientConfig": {"url": f"https://127.0.0.1:{self.server_port}",
                             "caBundle": b64encode(self.plane.ca.read_bytes()).decode()},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
                       "resources": ["pods/eviction"]}]}]})

        def is_in_force() -> bool:
            self.plane.request("POST", f"/api/v1/namespaces/{self.namespace}/pods/none/eviction?dryRun=All",
                               {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "none"}})
            return self.was_called.is_set()
        wait_for("the webhook to be called", is_in_force)
        return self

    def __exit__(self, *_: object) -> None:
        self.plane.api("DELETE", f"{CONFIGURATIONS}/{self.namespace}")
        self.shutdown()
        self.server_close()
