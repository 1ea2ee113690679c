"""Kubernetes' own autoscaler adds pods for waiting judge calls: `make check-chart`.

There is no kubelet and no metrics adapter. The test marks the pods ready, and serves the metric.
"""

import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from slow.deployment.programs import eventually

GROUP, VERSION = "custom.metrics.k8s.io", "v1beta2"
METRIC = "nashduel_judge_calls_waiting"


@contextmanager
def metrics_api(cluster, pods, waiting):
    """The custom metrics API, in which each of `pods` has that many calls waiting."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, body = self.path.partition("?")[0], None
            if path == f"/apis/{GROUP}/{VERSION}":
                resource = {"name": f"pods/{METRIC}", "namespaced": True, "verbs": ["get"]}
                body = {"kind": "APIResourceList", "apiVersion": "v1"}
                body["groupVersion"] = f"{GROUP}/{VERSION}"
                body["resources"] = [resource | {"kind": "MetricValueList", "singularName": ""}]
            elif path.endswith(f"/{METRIC}"):
                now = datetime.now(UTC).strftime("%FT%TZ")
                reading = {"metric": {"name": METRIC}, "timestamp": now, "value": str(waiting)}
                items = [reading | {"describedObject": {"kind": "Pod", "name": x}} for x in pods]
                body = {"kind": "MetricValueList", "apiVersion": f"{GROUP}/{VERSION}"}
                body["items"] = items
            self.send_response(200 if body else 404)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    folder, context = cluster.kubeconfig.parent, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        service = {"name": "metrics", "namespace": "default"}
        local = {"type": "ExternalName", "externalName": "localhost"}
        cluster.apply({"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": local})
        spec = {"group": GROUP, "version": VERSION, "insecureSkipTLSVerify": True}
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
        cluster.apply(
            {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": f"{VERSION}.{GROUP}"},
                "spec": spec | {"service": service | {"port": server.server_port}},
            }
        )
        try:
            yield
        finally:
            # Helm would otherwise wait for an API that is gone.
            cluster.run("kubectl", "delete", "apiservice", f"{VERSION}.{GROUP}")
            server.shutdown()


def test_idle_pods_with_waiting_calls_are_multiplied(cluster, release):
    release.deploy(autoscaling={"targetWaitingJudgeCalls": 100})
    pods = [pod["metadata"]["name"] for pod in release.pods()]
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    for pod in pods:
        release.kubectl("patch", "pod", pod, "--subresource=status", "--patch", json.dumps(ready))
    with metrics_api(cluster, pods, waiting=250):
        eventually(lambda: release.get("deployments")[0]["spec"]["replicas"] == 5, 180)
