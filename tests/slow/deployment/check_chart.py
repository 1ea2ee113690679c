"""The chart against a real API server: `make check-chart`."""

import json
import tomllib
from base64 import b64decode

import pytest

from docs.reader import follow
from slow.deployment.cluster import CHART, Release
from slow.deployment.programs import eventually

MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}
CHAT = {"url": "http://127.0.0.1:8080/v1", "model": "umpire"}
MODEL = {"volume": {"persistentVolumeClaim": {"claimName": "models"}}}

PANEL = [CHAT | {"name": "chat"}, {"name": "rm", "url": "http://127.0.0.1:8081", "api": "tei"}]


def keys(release):
    return b64decode(release.secret("nashduel")["api-keys"]).decode().split()


def environment(pod):
    return {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize("values", ["values.yaml", "values-gpu.yaml", "values-tpu.yaml"])
def test_pods_are_admitted_at_the_restricted_level(cluster, release, values):
    cluster.run("helm", "lint", "--strict", CHART, "--values", CHART / values)
    assert release.deploy("--values", CHART / values).stderr == ""
    pods = release.pods()
    assert {pod["status"]["qosClass"] for pod in pods} == {"Guaranteed"}
    (budget,) = release.get("poddisruptionbudgets")
    (service,) = release.get("services")
    for selector in (budget["spec"]["selector"]["matchLabels"], service["spec"]["selector"]):
        assert selector.items() <= pods[0]["metadata"]["labels"].items()


def test_the_level_is_really_enforced(release):
    deployed = release.deploy(securityContext={"allowPrivilegeEscalation": True})
    assert "would violate PodSecurity" in deployed.stderr
    eventually(lambda: "violates PodSecurity" in json.dumps(release.get("replicasets")))
    assert not release.get("pods")


def test_an_upgrade_keeps_the_key_and_the_autoscalers_replicas(release):
    release.deploy()
    release.pods()
    (key,) = keys(release)
    release.kubectl("scale", "deployment/nashduel", "--replicas=3")

    release.deploy(image={"tag": "next"}, requestTimeout=120)
    assert keys(release) == [key]
    assert release.get("deployments")[0]["spec"]["replicas"] == 3
    (pod,) = [
        pod for pod in release.pods(4) if pod["spec"]["containers"][0]["image"].endswith("next")
    ]
    assert environment(pod)["NASHDUEL_REQUEST_TIMEOUT"] == "120"
    delay = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["spec"]["terminationGracePeriodSeconds"] > delay + 120

    release.helm("rollback", "1")
    assert keys(release) == [key]


def test_the_autoscaler_can_be_turned_off_and_on(release):
    release.deploy()
    release.pods()
    release.deploy(autoscaling={"enabled": False}, replicas=3)
    assert release.get("deployments")[0]["spec"]["replicas"] == 3
    release.deploy(autoscaling={"enabled": True})
    eventually(lambda: release.get("deployments")[0]["spec"]["replicas"] >= 2)


def test_each_install_has_its_own_key_which_the_notes_fetch(cluster, release):
    other = Release(cluster)
    other.deploy()
    notes = release.deploy().stdout
    assert keys(release) != keys(other)
    assert keys(release)[0] not in notes
    script = f"{notes[notes.index('export ') :]}\necho $NASHDUEL_API_KEY"
    assert cluster.run("sh", "-c", script).stdout.split() == keys(release)


def test_keys_rotate_without_a_restart(release):
    release.deploy(auth={"keys": ["old"]}, autoscaling={"enabled": False})
    release.deploy(auth={"keys": ["new", "old"]}, autoscaling={"enabled": False})
    assert keys(release) == ["new", "old"]
    assert release.get("deployments")[0]["metadata"]["generation"] == 1


def test_an_existing_secret_makes_the_manifests_repeatable(release):
    values = ("--set=auth.existingSecret=mine", "--set=auth.secretKey=tokens")
    release.deploy(*values)
    assert not release.get("secrets")
    secret = release.pods()[0]["spec"]["volumes"][1]["secret"]
    assert (secret["secretName"], secret["items"][0]["key"]) == ("mine", "tokens")
    assert len({release.helm("template", CHART, *values).stdout for _ in range(2)}) == 1


def test_access_without_a_key_is_explicit(release):
    release.deploy(auth={"enabled": False})
    assert not release.get("secrets")
    assert environment(release.pods()[0])["NASHDUEL_ALLOW_UNAUTHENTICATED"] == "true"


def test_the_options_install_under_the_longest_name_and_uninstall(cluster):
    cluster.apply(MONITORS)
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    release = Release(cluster, "a" * 53)
    enabled = {"enabled": True}
    deployed = release.deploy(
        networkPolicy=enabled,
        serviceMonitor={**enabled, "labels": {"release": "prometheus"}},
        dashboard=enabled,
        env={"NASHDUEL_MAX_BODY_BYTES": 2**27, "PJRT_NPROC": 1},
        podLabels={"team": "alignment"},
    )
    assert deployed.stderr == ""
    given = environment(release.pods()[0])
    assert (given["NASHDUEL_MAX_BODY_BYTES"], given["PJRT_NPROC"]) == (str(2**27), "1")
    assert release.get("servicemonitors")[0]["metadata"]["labels"]["release"] == "prometheus"
    dashboard = release.get("configmaps")[0]["data"]["nashduel.json"]
    assert dashboard == (CHART / "dashboard.json").read_text()

    release.helm("uninstall")
    assert not release.get("deploy,svc,secret,hpa,pdb,netpol,configmap,servicemonitors")


def test_a_network_policy_without_peers_admits_nobody(release):
    release.deploy(networkPolicy={"enabled": True, "from": []})
    assert "ingress" not in release.get("networkpolicies")[0]["spec"]


@pytest.mark.parametrize(("server", "others"), [("judge", {}), ("encoder", {"model": MODEL})])
def test_a_servers_key_comes_from_a_secret(release, server, others):
    assert release.deploy(**{server: CHAT | {"existingSecret": "mine"}}, **others).stderr == ""
    pod, prefix = release.pods()[0], f"NASHDUEL_{server.upper()}"
    assert environment(pod)[f"{prefix}_URL"] == CHAT["url"]
    assert "NASHDUEL_ENCODER_DIR" not in environment(pod)
    source = {"secretKeyRef": {"name": "mine", "key": "api-key"}}
    assert {"name": f"{prefix}_API_KEY", "valueFrom": source} in pod["spec"]["containers"][0]["env"]


def test_a_judges_settings_become_variables_and_unset_ones_are_left_to_env(release):
    judge = CHAT | {"mode": "text", "retries": 0, "extraBody": {"max_tokens": 2_000_000}}
    release.deploy(judge=judge, env={"NASHDUEL_JUDGE_CONCURRENCY": 64})
    given = environment(release.pods()[0])
    assert {k.removeprefix("NASHDUEL_JUDGE_"): v for k, v in given.items() if "JUDGE" in k} == {
        "URL": CHAT["url"],
        "MODEL": "umpire",
        "MODE": "text",
        "RETRIES": "0",
        "EXTRA_BODY": '{"max_tokens":2000000}',
        "CONCURRENCY": "64",
    }


def test_a_change_to_the_panel_replaces_the_pods(release):
    trained = {"name": "ours", "path": "v2", "weight": 0.5}
    assert release.deploy(judges=[*PANEL, trained], model=MODEL).stderr == ""
    assert "NASHDUEL_MODEL" not in environment(release.pods()[0])
    tables = tomllib.loads(release.data("configmap", "nashduel-judges")["judges.toml"])["judge"]
    assert tables == [*PANEL, {"name": "ours", "folder": "/models/v2", "weight": 0.5}]
    release.deploy(judges=[*PANEL, trained | {"weight": 2}], model=MODEL)
    eventually(lambda: len(release.get("replicasets")) == 2)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"auth": {"keys": [""]}}, "keys"),
        ({"auth": {"keys": ["a"], "existingSecret": "mine"}}, "auth.keys would be ignored"),
        ({"env": {"NASHDUEL_REQUEST_TIMEOUT": 600}}, "requestTimeout"),
        ({"judge": {"url": CHAT["url"]}}, "needs judge.model"),
        ({"judge": {"existingSecret": "mine"}}, "add judge.url"),
        ({"judge": CHAT, "model": MODEL}, "not both"),
        ({"judge": CHAT, "networkPolicy": {"enabled": True}}, "networkPolicy.egress"),
        ({"judges": PANEL, "networkPolicy": {"enabled": True}}, "would block judges[0].url"),
        ({"judges": PANEL, "judge": CHAT}, "not both"),
        ({"judges": PANEL, "model": MODEL}, "would not use model.volume"),
        ({"judges": PANEL * 2}, "judges[2].name"),
        ({"judges": [{"name": "a"}]}, "judges[0] needs a url"),
        ({"judges": [{"name": "a", "path": "model"}]}, "add that volume"),
        ({"judges": [{"name": "a", "url": CHAT["url"]}]}, "needs judges[0].model"),
        ({"judges": [PANEL[0] | {"apiKey": "in the clear"}]}, "apiKey"),
        ({"judges": [PANEL[0] | {"votes": "order"}]}, "only for a reward model"),
        ({"judges": [PANEL[1] | {"mode": "text"}]}, "is for a chat judge"),
        ({"judges": [PANEL[1] | {"api": "rerank", "template": "x"}]}, "remove judges[0].template"),
        ({"judges": [PANEL[1] | {"url": "http://me:pw@127.0.0.1"}]}, "no password"),
        ({"judge": CHAT | {"url": "http://127.0.0.1/v1?key=pw"}}, "no password"),
        ({"judge": {"mode": "text"}}, "add judge.url"),
    ],
)
def test_mistaken_values_are_refused(release, values, complaint):
    refused = release.deploy(check=False, **values)
    assert refused.returncode
    assert complaint in refused.stderr


def test_the_manual(cluster, tmp_path):
    environment = cluster.environment | {"REGISTRY": "registry.test"}
    reader = follow("check-chart", tmp_path, environment=environment)["deploy.md"]
    secret = json.loads(cluster.run("kubectl", "get", "secret/nashduel", "--output=json").stdout)
    assert reader.environment["NASHDUEL_API_KEY"] == b64decode(secret["data"]["api-keys"]).decode()
