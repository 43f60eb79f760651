import json
import ssl
import stat
import subprocess

import httpx
import pytest

from tests.support.http import Routes, refusal
from tests.support.policies import shifted
from tests.support.server import TOKENS, run_actline

OBS = {"obs": [0, 0, 0]}
OPEN_TO_ALL = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}


def bearer(token):
    return {"authorization": f"Bearer {token}" if token else ""}


@pytest.fixture(scope="module")
def locked(serve_module):
    server = serve_module(env=TOKENS)
    Routes(server, "default").serving(shifted(1), shifted(2))
    return server


def test_acting_needs_a_token(locked, lane):
    def act(token):
        return locked.http.post(f"/act{lane}", json=OBS, headers=bearer(token))

    assert [act(token).status_code for token in TOKENS.values()] == [200, 200]
    assert refusal(act(None)) == (401, "no_token")
    assert refusal(act("robot-secre")) == (401, "bad_token")
    assert act(None).headers["www-authenticate"] == "Bearer"


def test_every_route_has_the_documented_role(locked):
    spec = locked.http.get("/openapi.json", headers=bearer(None)).json()
    anyone, robots = set(), set()
    for template, methods in spec["paths"].items():
        path = template.format(name="default", version=2, label="x")
        for method in methods:
            for token, allowed in ((None, anyone), ("robot-secret", robots)):
                if locked.http.request(method, path, headers=bearer(token)).status_code not in (
                    401,
                    403,
                ):
                    allowed.add(template.removeprefix("/policies/{name}"))
    assert anyone <= OPEN_TO_ALL
    ours = {path for path in robots - anyone if not path.startswith("/v2")}
    assert ours == {
        "/act",
        "/policy",
        "/metrics",
        "/weights/{version}",
        "/experience",
        "/experience/progress",
    }


def test_a_robot_downloads_only_the_version_routed_to_it(locked):
    def download(version):
        return locked.http.get(f"/weights/{version}", headers=bearer("robot-secret")).status_code

    assert [download(version) for version in ("active", 2, 1)] == [200, 200, 403]


def test_the_log_holds_no_token(locked):
    locked.http.post("/act?token=robot-secret", json=OBS, headers=bearer("admin-secret-typo"))
    assert "secret" not in locked.log
    assert all(
        {"time", "level", "event"} <= json.loads(line).keys() for line in locked.log.splitlines()
    )


@pytest.mark.parametrize(
    "header",
    [
        {"origin": "https://example.com"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"host": "example.com"},
        {"host": "127.0.0.1.example.com"},
        {"x-forwarded-for": "127.0.0.1"},
        {"forwarded": "for=127.0.0.1"},
        {"x-real-ip": "127.0.0.1"},
    ],
)
def test_a_server_without_tokens_refuses_pages_and_proxies(acting, header):
    acting.serving(shifted(1))
    assert refusal(acting("POST", "/weights", json=shifted(2), headers=header)) == (
        403,
        "foreign_request",
    )
    assert refusal(acting.post(json=OBS, headers=header)) == (403, "foreign_request")
    assert acting.post(json=OBS, headers={"origin": acting.server.url}).json()["version"] == 1


def test_tokens_are_generated_off_loopback_and_public_act_opens_acting_alone(serve):
    server = serve("--host", "0.0.0.0", "--public-act")
    tokens = json.loads(run_actline("token", "--store", server.store, "--json").stdout)
    assert stat.S_IMODE((server.store / "tokens.json").stat().st_mode) == 0o600
    assert "actline token --store" in server.log
    assert not any(token in server.log for token in tokens.values())
    server.restart()
    assert server.http.post("/weights", json=shifted(1)).status_code == 401
    assert (
        server.http.post("/weights", json=shifted(1), headers=bearer(tokens["admin"])).status_code
        == 201
    )
    assert server.http.post("/act", json=OBS).status_code == 200
    assert server.http.get("/weights/active").status_code == 401


def test_one_token_alone_closes_the_server(serve):
    server = serve(env={"ACTLINE_ROBOT_TOKEN": "robot-secret", "ACTLINE_ADMIN_TOKEN": ""})
    assert server.http.post("/weights", json=shifted(1)).status_code == 401
    assert (
        server.http.post("/weights", json=shifted(1), headers=bearer("robot-secret")).status_code
        == 403
    )


def test_tls(serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    server = serve("--ssl-certfile", certificate, "--ssl-keyfile", key)
    Routes(server, "default").serving(shifted(1))
    trusted = ssl.create_default_context(cafile=certificate)
    assert httpx.post(f"{server.url}/act", json=OBS, verify=trusted).json()["actions"] == [1, 1]
