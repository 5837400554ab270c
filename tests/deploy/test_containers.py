"""The Compose and Kubernetes files: valid by their own schemas, and with commands that work."""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import jsonschema
import kubernetes_validate
import pytest
import yaml

import dpatch
from tests.clusters import REPOSITORY, Processes, family, free_port, listening, listens, outcome, until
from tests.support import write_folder

DEPLOY = REPOSITORY / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
RESOURCES = {
    resource["kind"]: resource
    for path in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for resource in yaml.safe_load_all(path.read_text())
}


def shipped(package, name):
    return (Path(importlib.util.find_spec(package).origin).parent / name).read_text(encoding="utf-8")


def closed(schema):
    """Kubernetes drops unknown fields in silence. Here they are errors."""
    if isinstance(schema, dict):
        is_closed = schema.get("type") == "object" and "properties" in schema
        own = {key: closed(value) for key, value in schema.items()}
        return {"additionalProperties": False} | own if is_closed else own
    return schema


def test_compose_passes_its_schema_and_publishes_only_on_loopback():
    jsonschema.validate(
        COMPOSE, json.loads(shipped("check_jsonschema", "builtin_schemas/vendor/compose-spec.json"))
    )
    ports = [port for service in COMPOSE["services"].values() for port in service.get("ports", ())]
    assert ports == ["127.0.0.1:8787:8787"]


@pytest.mark.parametrize("kind", RESOURCES)
def test_a_kubernetes_resource_passes_its_schema(kind):
    if not kind.startswith("Dask"):
        assert kubernetes_validate.validate(RESOURCES[kind], "1.32", strict=True)
        return
    name = f"operator/deployment/helm/dask-kubernetes-operator/crds/{kind.lower()}.yaml"
    definition = yaml.load(shipped("dask_kubernetes", name), getattr(yaml, "CSafeLoader", yaml.SafeLoader))[
        "spec"
    ]
    (version,) = definition["versions"]
    assert RESOURCES[kind]["apiVersion"] == f"{definition['group']}/{version['name']}"
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.Draft7Validator(schema).validate(RESOURCES[kind]["spec"])


def test_the_image_is_not_root_and_copies_files_that_exist():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines() if line]
    assert [words[1] for words in lines if words[0] == "USER"] == ["1000:1000"]
    copied = [name for words in lines if words[0] == "COPY" for name in words[1:-1]]
    assert "deploy/dask.yaml" in copied and all((REPOSITORY / name).exists() for name in copied)


def test_a_job_that_fails_ends_its_pod_which_is_what_frees_its_cluster():
    assert RESOURCES["DaskJob"]["spec"]["job"]["spec"]["restartPolicy"] == "Never"


def containers(recipe):
    """The host name that the scheduler gets, then the scheduler, a worker and the client."""
    client = COMPOSE["services"]["dpatch"]
    client = {"command": client["entrypoint"] + client["command"]}
    if recipe == "compose":
        return "scheduler", COMPOSE["services"]["scheduler"], COMPOSE["services"]["worker"], client
    name, spec = RESOURCES[recipe]["metadata"]["name"], RESOURCES[recipe]["spec"]
    if recipe == "DaskJob":
        client, spec = spec["job"]["spec"]["containers"][0], spec["cluster"]["spec"]
    else:
        client = {
            "command": [word.replace("//scheduler", f"//{name}-scheduler") for word in client["command"]]
        }
    assert spec["scheduler"]["service"]["selector"]["dask.org/cluster-name"] == name
    return (
        f"{name}-scheduler",
        *(spec[role]["spec"]["containers"][0] for role in ("scheduler", "worker")),
        client,
    )


@pytest.mark.parametrize("recipe", ["compose", "DaskCluster", "DaskJob"])
def test_the_commands_fit_a_model(recipe, digits, tmp_path):
    """As they are written, but for the hosts, the ports and the folders, which become this test's own."""
    rows = digits.train_labels[:60] < 2
    write_folder(tmp_path / "train", digits.train[:60][rows], digits.train_labels[:60][rows])
    host, scheduler, worker, client = containers(recipe)
    port, dashboard = free_port(), free_port()
    here = {
        f"//{host}:": "//127.0.0.1:",
        "0.0.0.0": "127.0.0.1",
        "8786": str(port),
        "8787": str(dashboard),
        "/data": str(tmp_path),
        "$(DASK_WORKER_NAME)": "worker",
    }
    pattern = re.compile("|".join(map(re.escape, here)))

    def start(container, *more):
        words = [pattern.sub(lambda found: here[found[0]], word) for word in container["command"]]
        assert all(word.startswith("tls://127.0.0.1:") for word in words if "://" in word)
        if words[0] == "python":
            return subprocess.Popen([sys.executable, *words[1:]], env=processes.environment)
        return processes.start(
            *words, *more, environment={own["name"]: own["value"] for own in container.get("env", ())}
        )

    with Processes(tmp_path) as processes:
        # Outside a container, a worker would open its TLS port on all of this machine's interfaces.
        cluster = [start(scheduler), start(worker, "--host", "127.0.0.1")]
        if recipe == "DaskJob":
            (waiter,) = RESOURCES[recipe]["spec"]["job"]["spec"]["initContainers"]
            assert start(waiter).wait(300) == 0
        else:
            until(lambda: listens(port))
        assert start(client).wait(300) == 0, (tmp_path / "log").read_text()
        assert outcome(tmp_path / "model.zarr") == "finished"
        assert {host for host, _ in listening(family(cluster[0]) + family(cluster[1]))} == {"127.0.0.1"}
        if recipe == "DaskCluster":
            with urlopen(f"http://127.0.0.1:{dashboard}/api/v1/adaptive_target") as reply:
                assert "workers" in json.load(reply)
            with urlopen(
                f"http://127.0.0.1:{dashboard}{scheduler['readinessProbe']['httpGet']['path']}"
            ) as reply:
                assert reply.status == 200
    assert dpatch.load(tmp_path / "model.zarr").score(tmp_path / "train") == 1
