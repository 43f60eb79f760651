"""The Kubernetes manifests and the compose file."""

import copy
import shlex
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from actline.cli import app
from actline.server.settings import Settings

ROOT = Path(__file__).parents[2]
KUSTOMIZATION = yaml.safe_load((ROOT / "deploy/kustomization.yaml").read_text())
RESOURCES = {
    f"{resource['kind']}/{resource['metadata']['name']}": resource
    for file in KUSTOMIZATION["resources"]
    for resource in yaml.safe_load_all((ROOT / "deploy" / file).read_text())
}
SERVER = RESOURCES["Deployment/actline"]["spec"]["template"]
TRAINER = RESOURCES["Job/actline-trainer"]["spec"]["template"]


def arguments(command):
    """What the real command line makes of these words."""
    return app.parse_args(command, exit_on_error=False)[1].arguments


@pytest.mark.parametrize("kubernetes", ["1.31", "1.37"])
@pytest.mark.parametrize("name", RESOURCES)
def test_matches_the_schema(name, kubernetes):
    assert kubernetes_validate.validate(RESOURCES[name], kubernetes, strict=True) == kubernetes


def test_the_schema_notices_a_misspelt_field():
    deployment = copy.deepcopy(RESOURCES["Deployment/actline"])
    deployment["spec"]["template"]["spec"]["containers"][0]["redinessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(deployment, "1.37", strict=True)


def test_selectors_pick_servers_and_not_the_trainer():
    selectors = [
        RESOURCES[f"Service/{name}"]["spec"]["selector"] for name in ("actline", "actline-admin")
    ]
    selectors.append(RESOURCES["PodDisruptionBudget/actline"]["spec"]["selector"]["matchLabels"])
    for selector in selectors:
        assert selector.items() <= SERVER["metadata"]["labels"].items()
        assert not selector.items() <= TRAINER["metadata"]["labels"].items()


def test_an_empty_server_lives_but_gets_no_robots(serve):
    (container,) = SERVER["spec"]["containers"]
    http = serve().http
    for probe, status in ("startupProbe", 200), ("livenessProbe", 200), ("readinessProbe", 503):
        assert http.get(container[probe]["httpGet"]["path"]).status_code == status


def test_the_server_has_time_to_drain():
    settings = arguments(SERVER["spec"]["containers"][0]["args"])["settings"]
    assert 0 < settings.drain_seconds < SERVER["spec"]["terminationGracePeriodSeconds"] / 2


def test_the_trainer_job_reaches_replicas_that_have_no_policy_yet():
    url = arguments(TRAINER["spec"]["containers"][0]["args"])["push"]
    name, port = url.removeprefix("http://").split(":")
    service = RESOURCES[f"Service/{name}"]["spec"]
    assert service["publishNotReadyAddresses"]
    assert service["ports"][0]["port"] == int(port)


def test_compose_uses_real_flags_and_variables():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert arguments(shlex.split(services["trainer"]["command"]))["push"] == "http://server:8000"
    variables = {f"ACTLINE_{name.upper()}" for name in Settings.model_fields}
    assert services["server"]["environment"].keys() <= variables
