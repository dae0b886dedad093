import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from clear_hpv_assets.servers.gate import Gate

TOKEN = "0123456789abcdef"
HERE = "http://127.0.0.1:3000"


@pytest.fixture
def browser():
    async def greet(websocket):
        await websocket.accept()
        await websocket.close()

    echo = Route("/{path:path}", lambda r: PlainTextResponse(r.url.query), methods=["GET", "POST"])
    return TestClient(
        Gate(Starlette(routes=[WebSocketRoute("/", greet), echo]), TOKEN, "own"), HERE
    )


def test_nothing_is_served_without_the_token(browser):
    for address in ("/", "/graphql?token=", "/?token=wrong", "/?token=%C3%A9"):
        reply = browser.get(address, headers={"Cookie": "own=", "Authorization": "Bearer "})
        assert (reply.status_code, reply.cookies.get("own")) == (401, None)
    with pytest.raises(WebSocketDisconnect), browser.websocket_connect("ws://127.0.0.1:3000/"):
        pass


def test_the_token_works_in_a_header_or_once_in_the_address(browser):
    assert browser.get("/", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert browser.get(f"/?a=1&token={TOKEN}").text == "a=1"
    assert browser.post("/graphql", headers={"Origin": HERE}).status_code == 200
    assert browser.get("/", headers={"Host": "localhost:8022"}).status_code == 200
    with browser.websocket_connect("ws://127.0.0.1:3000/", headers={"Origin": HERE}):
        pass


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.org"},
        {"Origin": "http://127.0.0.1:8000"},
        {"Origin": "null"},
        {"Host": "example.org:3000"},
        {"Host": "127.0.0.1.example.org"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_another_page_or_host_is_refused_though_the_browser_has_the_cookie(browser, headers):
    browser.get(f"/?token={TOKEN}")
    browser.headers["Cookie"] = f"own={TOKEN}"
    assert browser.get("/graphql", headers=headers).status_code == 403
    assert browser.post("/graphql", headers=headers).status_code == 403
