"""Runs an admitted pod's container as a kubelet would, with bubblewrap in place of a runtime."""

import math
import os
import signal
import subprocess
from base64 import b64decode
from contextlib import contextmanager, suppress
from pathlib import Path

from slow.deployment import image
from slow.deployment.programs import running, wait_until_ready

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/sys")


class Container:
    def __init__(self, release, prefix, folder):
        self._release, self._prefix, self._folder = release, prefix, folder
        self.pod = release.pods()[0]["spec"]
        (self.spec,) = self.pod["containers"]
        self.url = f"http://127.0.0.1:{self.spec['ports'][0]['containerPort']}"
        self.log = folder / "container.log"
        self.sync_volumes()

    def sync_volumes(self):
        """With the kubelet's owners and modes."""
        group = self.pod["securityContext"]["fsGroup"]
        for volume in self.pod["volumes"]:
            folder = self._folder / volume["name"]
            folder.mkdir(exist_ok=True)
            os.chown(folder, 0, group)
            folder.chmod(0o2777)
            if secret := volume.get("secret"):
                data = self._release.secret(secret["secretName"])
                for item in secret["items"]:
                    file = folder / "..new"
                    file.write_bytes(b64decode(data[item["key"]]))
                    file.chmod(secret["defaultMode"])
                    file.replace(folder / item["path"])
            if config := volume.get("configMap"):
                for name, text in self._release.data("configmap", config["name"]).items():
                    (folder / name).write_text(text, encoding="utf-8")

    def probe_url(self, kind):
        return self.url + self.spec[f"{kind}Probe"]["httpGet"]["path"]

    @contextmanager
    def started(self):
        command = self._confine(*image.ENTRYPOINT, *self.spec["args"])
        with running(command, self.log) as sandbox:
            try:
                wait_until_ready(self.probe_url("startup"), sandbox, self.log)
                yield sandbox
            finally:
                self._stop(sandbox)

    def _stop(self, sandbox):
        """Signal the service itself, as a kubelet does.

        bubblewrap passes no signal on. Nor does its death kill the service: a parent's death signal
        needs the right to signal, which it lacks once the service is another user.
        """
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired):
                if sandbox.poll() is None:
                    os.kill(service_pid(sandbox), number)
                sandbox.wait(self.pod["terminationGracePeriodSeconds"])

    def execute(self, script):
        return subprocess.run(self._confine("sh", "-c", script), capture_output=True, text=True)

    def _environment(self):
        given = {entry["name"]: self._value(entry) for entry in self.spec["env"]}
        return {"PATH": f"{self._prefix}/bin:/usr/bin:/bin", **image.ENVIRONMENT, **given}

    def _value(self, entry):
        if "value" in entry:
            return entry["value"]
        if secret := entry["valueFrom"].get("secretKeyRef"):
            return b64decode(self._release.secret(secret["name"])[secret["key"]]).decode()
        kind, name = entry["valueFrom"]["resourceFieldRef"]["resource"].split(".")
        return str(math.ceil(float(self.spec["resources"][kind][name].replace("m", "e-3"))))

    def _confine(self, *command):
        sandbox = ["bwrap", "--clearenv", "--chdir", "/", "--proc", "/proc", "--dev", "/dev"]
        # The service is process 1, as in a container, where a signal has no default action.
        sandbox += ["--unshare-pid", "--as-pid-1"]
        mounts = [("--ro-bind-try", path, path) for path in (*_SYSTEM, self._prefix)]
        for mount in self.spec["volumeMounts"]:
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            mounts.append((bind, self._folder / mount["name"], mount["mountPath"]))
        for bind, source, target in mounts:
            sandbox += ["--dir", Path(target).parent, bind, source, target]
        if self.spec["securityContext"]["readOnlyRootFilesystem"]:
            sandbox += ["--remount-ro", "/"]
        for name, value in self._environment().items():
            sandbox += ["--setenv", name, value]
        ids = self.pod["securityContext"]
        user = [f"--reuid={ids['runAsUser']}", f"--regid={ids['runAsGroup']}"]
        user += [f"--groups={ids['fsGroup']}", "--bounding-set=-all", "--inh-caps=-all"]
        return [*sandbox, "setpriv", *user, *command]


def service_pid(sandbox):
    return int(Path(f"/proc/{sandbox.pid}/task/{sandbox.pid}/children").read_text())
