"""Accounts, tokens and roles, for every route."""

import io
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from monailabel.config import settings

from ctlabel.server.login import RANKS
from ctlabel.store.accounts import ROLES
from tests.support.servers import PASSWORD, from_address, logged_in
from tests.support.viewers import Viewer

NEEDS = {
    None: "GET / | GET /auth/ | POST /auth/token | GET /auth/sign-in | POST /auth/sign-in | POST /auth/sign-out",
    "viewer": """GET /auth/token/valid | GET /openapi.json | GET /info/ | POST /infer/{model} | DELETE /infer/
        | POST /activelearning/{strategy} | PUT /session/ | GET /session/{session_id} | DELETE /session/{session_id}
        | GET /datastore/ | GET /datastore/image | HEAD /datastore/image | GET /datastore/label | HEAD /datastore/label
        | GET /datastore/image/info | GET /datastore/label/info | GET /train/ | GET /batch/infer
        | POST /viewer/open | POST /viewer/presence | POST /viewer/run/{model} | POST /viewer/next/{strategy}
        | POST /viewer/prompt | POST /viewer/fill | POST /viewer/measure | POST /viewer/structure
        | POST /viewer/revisions/{number}/view | POST /viewer/review/difference
        | GET /proxy/dicom/{path:path} | GET /ohif/{path:path}""",
    "annotator": """PUT /datastore/ | PUT /datastore/image | PUT /datastore/label | PUT /datastore/image/info
        | PUT /datastore/label/info | POST /viewer/submit | POST /viewer/revisions/{number}/{change}""",
    "reviewer": """PUT /datastore/updatelabelinfo | GET /datastore/dataset | GET /report | GET /report/
        | POST /viewer/review/verdict | POST /viewer/review/readings""",
    "admin": """DELETE /datastore/ | DELETE /datastore/image | DELETE /datastore/label | POST /train/
        | POST /train/{model} | DELETE /train/ | POST /batch/infer/{model} | DELETE /batch/infer""",
}
TABLE = {tuple(route.split()): role for role, routes in NEEDS.items() for route in routes.split("|")}


@pytest.fixture
def team(site, client):
    for role in ROLES:
        site.accounts.add(role, role, PASSWORD)
    return client


def token_of(client):
    return client.headers["Authorization"].split()[1]


def routes_of(router, prefix=""):
    for route in router.routes:
        if inner := getattr(route, "original_router", None):
            yield from routes_of(inner, prefix)
        else:
            yield from ((method, prefix + route.path) for method in route.methods)


def check_every_route(askers):
    """`askers` pairs each client with its role, which is None if its token must not hold."""
    for (method, path), needed in TABLE.items():
        for asker, role in askers:
            status = asker.request(method, re.sub(r"\{.*?\}", "1", path), follow_redirects=False).status_code
            if needed and role is None:
                assert status == 401, (method, path)
            elif needed and RANKS.index(role) < RANKS.index(needed):
                assert status == 403, (method, path, role)
            elif path not in ("/auth/token", "/auth/sign-in") or method == "GET":
                assert status not in (401, 403, 405, 500), (method, path, role)


def test_the_table_has_every_route(client):
    assert set(routes_of(client.app.router)) == set(TABLE)


def test_every_route_admits_its_roles_and_no_bad_token(site, team):
    site.accounts.add("gone", "admin", PASSWORD)
    site.accounts.add("changed", "admin", PASSWORD)
    people = {name: logged_in(team, name) for name in (*ROLES, "gone", "changed")}
    site.accounts.change("gone", disabled=True)
    site.accounts.change("changed", password="another password")
    key, own = (site.state / "token-key").read_bytes(), token_of(people["annotator"])
    claims = jwt.decode(token_of(people["admin"]), key, ["HS256"])
    bad = [
        jwt.encode({**claims, "exp": time.time() - 1}, key),
        f"{token_of(people['admin']).rpartition('.')[0]}.{own.rpartition('.')[2]}",
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, b"another site's key" * 4),
    ]
    refused = [team, people["gone"], people["changed"], *(from_address(team, token=token) for token in bad)]
    check_every_route([*((people[role], role) for role in ROLES), *((one, None) for one in refused)])
    site.accounts.change("gone", disabled=False)
    assert people["gone"].get("/info/").status_code == 401


def test_a_running_server_asks_for_a_login_once_an_account_exists(site, client, ctlabel_command, monkeypatch):
    where = ("--studies", site.folder)
    assert (client.get("/auth/").json()["enabled"], client.get("/info/").status_code) == (False, 200)
    assert from_address(client, "192.0.2.7").get("/auth/").status_code == 403
    monkeypatch.setattr("sys.stdin", io.StringIO(f"short\n{PASSWORD}\r\n{PASSWORD}\n"))
    assert "at least 8 characters" in ctlabel_command("users", "add", "Ann", *where)[1]
    assert ctlabel_command("users", "add", "Ann", *where)[0] == 0
    assert "already" in ctlabel_command("users", "add", "ann", *where)[1]
    assert (client.get("/auth/").json()["enabled"], client.get("/info/").status_code) == (True, 401)
    ann = logged_in(client, "ann", "192.0.2.7")
    assert (ann.get("/auth/token/valid").json()["username"], ann.get("/report").status_code) == ("Ann", 403)
    assert ctlabel_command("users", "change", "ann", "--role", "reviewer", *where)[0] == 0
    assert ann.get("/report").status_code == 200
    assert ctlabel_command("users", "disable", "ann", *where)[0] == 0
    assert re.search("Ann +reviewer +disabled", ctlabel_command("users", "list", *where)[1])
    assert (ann.get("/info/").status_code, client.get("/info/").status_code) == (401, 401)
    assert PASSWORD.encode() not in site.index.path.read_bytes()


def test_attempts_are_limited_without_locking_out_other_machines(team):
    statuses = [team.post("/auth/token", data={"username": "ADMIN", "password": "no"}).status_code for _ in range(6)]
    assert statuses == [401] * 5 + [429]
    assert team.post("/auth/token", data={"username": "admin", "password": PASSWORD}).status_code == 429
    assert logged_in(from_address(team, "192.0.2.7"), "admin").get("/info/").status_code == 200


def test_labels_and_leases_follow_the_account(site, team, tmp_path):
    viewer = Viewer(logged_in(team, "annotator", "192.0.2.7"), tmp_path, "somebody else").open("a").run("lung")
    viewer.client, viewer.name = logged_in(team, "annotator", "192.0.2.8"), "user-xyz"
    assert viewer.submit()["recorded"] == {"right_lung": "accepted", "left_lung": "accepted"}
    assert ({label.author for label in site.labels.history("a")}, site.leases.holders("a")) == ({"annotator"}, set())


def test_slicer_may_fetch_without_a_token_only_the_image_that_it_was_just_handed(site, team):
    ann, slicer = logged_in(team, "annotator", "192.0.2.7"), from_address(team, "192.0.2.7")

    def hand_out():
        return f"/datastore/image?image={ann.post('/activelearning/resume', json={'study': 'a'}).json()['id']}"

    address = hand_out()
    others = ("/datastore/image?image=b", "/datastore/image?image=a&image=b", "/datastore/label?label=a&image=a")
    assert [slicer.get(other).status_code for other in others] == [401] * 3
    assert from_address(team, "192.0.2.8").get(address).status_code == 401
    assert slicer.get(address).content == (site.folder / "a.nii.gz").read_bytes()
    assert slicer.get(address).status_code == 401
    hand_out()
    site.accounts.change("annotator", disabled=True)
    assert slicer.get(address).status_code == 401


@pytest.mark.parametrize(("then", "goes_to"), [("/report?x=1", "/report?x=1"), ("//other.test", "/"), ("/\\x", "/")])
def test_a_browser_signs_in_and_returns_to_a_page_of_this_server(team, then, goes_to):
    assert "Sign in" in team.get("/report", headers={"Accept": "text/html"}).text
    wrong = team.post("/auth/sign-in", data={"username": '"><b>', "password": "no", "then": '"><b>'})
    assert (wrong.status_code, "<b>" in wrong.text) == (401, False)
    form = {"username": "reviewer", "password": PASSWORD, "then": then}
    reply = team.post("/auth/sign-in", data=form, follow_redirects=False)
    assert (reply.headers["location"], "httponly" in reply.headers["set-cookie"].lower()) == (goes_to, True)
    assert team.get("/report").status_code == 200
    team.post("/auth/sign-out")
    assert team.get("/report").status_code == 401


def test_a_keycloak_token_is_admitted_by_its_role(client, monkeypatch):
    key, stranger = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)

    def token(name, signer=key, seconds=600):
        roles = {"roles": [f"monailabel-{'user' if name == 'viewer' else name}"]}
        claims = {"preferred_username": name, "realm_access": roles, "aud": "account", "exp": time.time() + seconds}
        return jwt.encode(claims, signer, "RS256")

    class Realm(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"public_key": "".join(pem.decode().splitlines()[1:-1]), "token_endpoint": realm})

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.reply(200 if form["password"] == [PASSWORD] else 401, {"access_token": token(form["username"][0])})

        def reply(self, status, content):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Realm) as server:
        realm = f"http://127.0.0.1:{server.server_port}/realms/monailabel"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(settings, "MONAI_LABEL_AUTH_ENABLE", True)
        monkeypatch.setattr(settings, "MONAI_LABEL_AUTH_REALM_URI", realm)
        bad = [from_address(client, token=one) for one in (None, token("admin", stranger), token("admin", seconds=-1))]
        check_every_route([*((logged_in(client, role), role) for role in RANKS), *((one, None) for one in bad)])
        assert logged_in(client, "stranger").get("/info/").status_code == 403
        assert client.post("/auth/token", data={"username": "admin", "password": "no"}).status_code == 401
        server.shutdown()
