import pytest

from ctlabel.errors import Refusal
from tests.support.servers import in_process

LAN = "192.0.2.7"


def test_only_loopback_is_answered_by_default(tmp_path):
    for address in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        assert in_process(tmp_path, address).get("/info/").status_code == 200
    refused = in_process(tmp_path, LAN).get("/info/", headers={"X-Forwarded-For": "127.0.0.1"})
    assert refused.status_code == 403
    assert "--conf allow" in refused.text


def test_the_operator_can_name_networks_and_hosts(tmp_path):
    conf = {"allow": "192.0.2.0/24", "hosts": "ct.example"}
    assert in_process(tmp_path, LAN, **conf).get("/info/", headers={"Host": "CT.example:8000"}).status_code == 200
    assert in_process(tmp_path, "198.51.100.1", **conf).get("/info/").status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Host": "127.0.0.1.elsewhere.example"},
        {"Host": "elsewhere.example@localhost"},
        {"Host": LAN},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
    ids=str,
)
def test_foreign_hosts_and_origins_are_refused(tmp_path, headers):
    reply = in_process(tmp_path).get("/info/", headers=headers)
    assert reply.status_code == 403
    assert "access-control-allow-origin" not in reply.headers


def test_its_own_pages_are_answered(tmp_path):
    assert in_process(tmp_path).get("/info/", headers={"Origin": "http://127.0.0.1:8000"}).status_code == 200


def test_an_oversized_request_is_refused(tmp_path):
    client = in_process(tmp_path)
    declared = {"Content-Type": "multipart/form-data; boundary=x", "Content-Length": str(5 * 1024**3)}
    assert client.put("/datastore/image", headers=declared, content=b"").status_code == 413
    assert client.post("/activelearning/random", content=iter([b" " * 600_000] * 2)).status_code == 413


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"alow": "x"}, "no --conf alow"),
        ({"allow": "lan"}, "networks such as"),
        ({"models": "spleen"}, "no model 'spleen'"),
    ],
)
def test_a_wrong_setting_stops_the_start(tmp_path, conf, message):
    with pytest.raises(Refusal, match=message):
        in_process(tmp_path, **conf)
