"""A real control plane on loopback: etcd, kube-apiserver and the controller manager. No nodes."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

from slow.deployment.programs import ROOT, eventually, running

CHART = ROOT / "deploy" / "helm" / "nashduel"

_ETCD = "http://127.0.0.1:2379"
_PORT = 6443


class Cluster:
    def __init__(self, folder):
        self.kubeconfig = folder / "kubeconfig"
        # Nothing inherited: neither tool may find the user's own cluster.
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KUBECONFIG": str(self.kubeconfig),
        }

    def run(self, *command, stdin=None, check=True):
        ran = subprocess.run(
            command, env=self.environment, input=stdin, capture_output=True, text=True, timeout=120
        )
        assert not (check and ran.returncode), ran.stderr
        return ran

    def apply(self, manifest):
        self.run("kubectl", "apply", "--filename=-", stdin=json.dumps(manifest))


class Release:
    """The chart, in a new namespace that enforces the `restricted` level."""

    def __init__(self, cluster, name="nashduel"):
        self._cluster, self._name = cluster, name
        self._namespace = f"check-{secrets.token_hex(4)}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": self._namespace, "labels": labels}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubectl(self, *arguments, **options):
        return self._cluster.run("kubectl", *arguments, "--namespace", self._namespace, **options)

    def helm(self, command, *arguments, **options):
        place = ("--namespace", self._namespace)
        return self._cluster.run("helm", command, self._name, *arguments, *place, **options)

    def deploy(self, *arguments, check=True, **values):
        """Install or upgrade."""
        flags = ("--install", *arguments, "--values=-")
        return self.helm("upgrade", CHART, *flags, stdin=json.dumps(values), check=check)

    def get(self, kind):
        """The release's objects of a kind."""
        selector = f"--selector=app.kubernetes.io/instance={self._name}"
        return json.loads(self.kubectl("get", kind, selector, "--output=json").stdout)["items"]

    def data(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "--output=json").stdout)["data"]

    def secret(self, name):
        return self.data("secret", name)

    def pods(self, count=2):
        """The pods, once the controllers have made that many and the API server admitted them."""
        return eventually(lambda: pods if len(pods := self.get("pods")) >= count else None)


@contextmanager
def control_plane(folder):
    cluster, token = Cluster(folder), secrets.token_hex()
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    cluster.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=check"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{_PORT}", "certificate-authority": str(certificate)}
    config = {
        "clusters": [{"name": "check", "cluster": server}],
        "users": [{"name": "check", "user": {"token": token}}],
        "contexts": [{"name": "check", "context": {"cluster": "check", "user": "check"}}],
        "current-context": "check",
    }
    cluster.kubeconfig.touch(0o600)
    cluster.kubeconfig.write_text(json.dumps(config))

    with ExitStack() as stack:

        def start(program, **flags):
            arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            stack.enter_context(running([program, *arguments], folder / f"{program}.log"))

        start(
            "etcd", data_dir=folder / "etcd", listen_client_urls=_ETCD, advertise_client_urls=_ETCD
        )
        start(
            "kube-apiserver",
            etcd_servers=_ETCD,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=_PORT,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.96.0.0/16",
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="check",
            service_account_key_file=key,
            service_account_signing_key_file=key,
        )
        eventually(
            lambda: cluster.run("kubectl", "get", "--raw=/readyz", check=False).stdout == "ok"
        )
        start(
            "kube-controller-manager",
            kubeconfig=cluster.kubeconfig,
            secure_port=0,
            leader_elect="false",
            controllers="deployment,replicaset,serviceaccount,horizontalpodautoscaling,disruption",
        )
        yield cluster
