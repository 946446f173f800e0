"""API keys, CORS, request ids and the log, and the warning for an open port."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from urllib.parse import unquote

import anthropic
import openai
import pytest

from clients import anthropic_client, openai_client
from serving import TIMEOUT_S, Response, Server, encode_request, trace_lines, wait_until

PATH = "/v1/completions"
SHORT = {"prompt": "confidential", "max_tokens": 2, "ignore_eos": True}
KEYS = ["secret-flag", "secret-flag-2", "secret-env", "secret-file", "secret/base+64=="]
KEYED = {"Authorization": "Bearer secret-flag"}
ORIGIN = "https://chat.example"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,content-type,x-stainless-made-up",
}


@pytest.fixture(scope="module")
def guarded(pawl, tiny_models, tmp_path_factory) -> Iterator[Server]:
    file = tmp_path_factory.mktemp("keys") / "keys.txt"
    file.write_bytes("\ufeffsecret-file \r\n\r\n # comment\r\n\tsecret/base+64==".encode())
    flags = ["--api-key", KEYS[0], "--api-key", KEYS[1], "--api-key-file", file, "--threads", 1]
    flags += ["--allowed-origins", "http://localhost:3000, https://Chat.example:443/"]
    with Server(pawl, tiny_models / "qwen2", *flags, env={"PAWL_API_KEY": "secret-env\n"}) as made:
        yield made
        assert "secret" not in made.log() and "confidential" not in made.log()


def logged(server: Server, request_id: str) -> dict:
    def lines() -> list[dict]:
        every = trace_lines(server.log())
        return [line for line in every if unquote(line.get("request_id", "")) == request_id]

    wait_until(lines, "the request is logged")
    (line,) = lines()
    return line


def cors_headers(response: Response) -> dict[str, str]:
    prefix = "Access-Control-"
    return {k.removeprefix(prefix): v for k, v in response.headers.items() if prefix in k}


# ---- Keys ----


@pytest.mark.parametrize("key", KEYS)
def test_each_source_gives_keys_that_work_in_either_header(guarded, key):
    for headers in (
        {"Authorization": f"Bearer {key}"},
        {"authorization": f"bearer  {key}"},
        {"x-api-key": key},
        {"Authorization": "Bearer placeholder", "x-api-key": key},
    ):
        assert guarded.request("GET", "/v1/models", headers=headers).status == 200, headers


@pytest.mark.parametrize(
    "value",
    [
        *("", "Bearer", "secret-flag", "Basic secret-flag", "Bearer # comment", "Bearer comment"),
        *("Bearer secret-fla", "Bearer secret-flagg", "Bearer SECRET-FLAG"),
    ],
)
def test_anything_but_a_whole_key_is_a_401(guarded, value):
    response = guarded.request("POST", PATH, SHORT, {"Authorization": value, "x-api-key": ""})

    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert b"secret" not in response.body.lower()


def test_only_probes_and_metrics_need_no_key(guarded):
    for path in "/health", "/readyz", "/livez", "/metrics":
        assert guarded.request("GET", path).status == 200
    for path in "/v1/models", "/v1/models/health", "/health/../v1/models", "/tokenize", "/nothing":
        assert guarded.request("GET", f"{path}?key=secret-flag").status == 401


@pytest.mark.parametrize("framing", ["Content-Length: 30000000", "Transfer-Encoding: chunked"])
@pytest.mark.parametrize("line", [f"POST {PATH}", "GET /health", f"OPTIONS {PATH}"])
def test_a_request_without_a_key_is_refused_before_its_body(guarded, line, framing):
    more = f"Origin: {ORIGIN}\r\nAccess-Control-Request-Method: POST\r\nExpect: 100-continue"
    with guarded.connect() as sock:
        sock.sendall(f"{line} HTTP/1.1\r\n{framing}\r\n{more}\r\n\r\n".encode())

        assert sock.recv(12) == b"HTTP/1.1 401"


def test_real_clients_send_their_key_and_understand_a_401(guarded):
    with openai_client(guarded, KEYS[0]) as client:
        assert client.completions.create(model="any", prompt="a", max_tokens=1).choices
        with pytest.raises(openai.AuthenticationError) as refusal:
            client.with_options(api_key="wrong").models.list()
        assert refusal.value.code == "invalid_api_key"
    with anthropic_client(guarded, "wrong") as client:
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            client.messages.create(model="any", max_tokens=1, messages=[])
        assert refusal.value.body["error"]["type"] == "authentication_error"


def start_failure(pawl, *flags, env=None) -> str:
    command = [pawl, "serve", "never-read.gguf", "--port", "0", *flags]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=TIMEOUT_S
    )
    assert result.returncode == 2, result.stderr
    assert "secret" not in result.stderr and "listening" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "no key"),
        (b"# secret\n\n", "no key"),
        ("secret".encode("utf-16"), "UTF-16"),
        (b"secret\rPAWL_API_KEY=secret\r", "line 2: character 13"),
        (b'secret\r\n\r\n"secret"\r\n', "line 3: character 1"),
        (b"secret,secret", "line 1: character 7"),
        (b"secret # mine", "line 1: character 7"),
        ("secret\u00a0".encode(), "line 1: character 7"),
    ],
)
def test_a_doubtful_key_file_stops_the_start_and_names_the_place(pawl, tmp_path, contents, cause):
    (tmp_path / "keys").write_bytes(contents)

    stderr = start_failure(pawl, "--api-key-file", tmp_path / "keys")

    assert cause in stderr and str(tmp_path / "keys") in stderr


def test_an_empty_key_does_not_open_the_server(pawl):
    assert "--api-key: the key is empty" in start_failure(pawl, "--api-key=")
    assert "PAWL_API_KEY: the key is empty" in start_failure(pawl, env={"PAWL_API_KEY": ""})


@pytest.mark.parametrize(
    ("flags", "warns"),
    [(["--host", "0.0.0.0"], True), (["--host", "0.0.0.0", "--api-key", "k"], False)],
)
def test_listening_beyond_loopback_with_no_key_is_warned_of(pawl, flags, warns):
    isolated = ["unshare", "--map-root-user", "--net"]  # where no other host can reach the port
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace, which unshare cannot make here")

    command = [*isolated, pawl, "serve", "missing.gguf", *flags]
    stderr = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S).stderr

    assert "listening on http://0.0.0.0" in stderr
    assert ("warning: listening beyond loopback with no API key" in stderr) == warns


def test_loopback_needs_no_key_and_gets_no_warning(server):
    assert server.request("GET", "/v1/models", headers={"x-api-key": "any"}).status == 200
    assert "beyond loopback" not in server.log()


# ---- CORS ----


@pytest.mark.parametrize("origin", [ORIGIN, "http://localhost:3000"])
def test_a_preflight_needs_no_key_and_is_allowed_the_headers_it_asks_for(guarded, origin):
    response = guarded.request("OPTIONS", PATH, headers=PREFLIGHT | {"Origin": origin})

    allowed = cors_headers(response)
    assert (response.status, allowed["Allow-Origin"]) == (200, origin)
    assert allowed["Allow-Headers"] == PREFLIGHT["Access-Control-Request-Headers"]
    assert "POST" in allowed["Allow-Methods"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        (PATH, SHORT, KEYED, 200),
        (PATH, SHORT | {"stream": True}, KEYED, 200),
        (PATH, b"{", KEYED, 400),
        (PATH, SHORT, {}, 401),
        ("/nothing", SHORT, KEYED, 404),
        (PATH, b"", KEYED | {"Content-Length": str(1 << 40)}, 413),
    ],
)
def test_replies_streams_and_errors_carry_cors_headers_and_the_request_id(
    guarded, path, body, headers, status, request
):
    name = request.node.name[-40:]
    headers = headers | {"Origin": ORIGIN, "X-Request-Id": name}

    response = guarded.request("POST", path, body, headers)

    assert (response.status, response.headers["Vary"]) == (status, "Origin")
    assert cors_headers(response)["Allow-Origin"] == ORIGIN
    assert response.headers["X-Request-Id"] == name
    line = logged(guarded, name)
    assert (line["method"], line["route"], line["status"]) == ("POST", path, status)


@pytest.mark.parametrize(
    "origin", ["http://chat.example", f"{ORIGIN}.other.example", "http://localhost:300", "null"]
)
def test_another_origin_is_allowed_nothing(guarded, origin):
    preflight = guarded.request("OPTIONS", PATH, headers=PREFLIGHT | {"Origin": origin})
    plain = guarded.request("GET", "/health", headers={"Origin": origin})

    assert (preflight.status, cors_headers(preflight), cors_headers(plain)) == (403, {}, {})


def test_cors_is_off_by_default_and_a_star_allows_all(server, pawl, tiny_models):
    headers = PREFLIGHT | {"Origin": ORIGIN}
    assert cors_headers(server.request("OPTIONS", PATH, headers=headers)) == {}
    assert cors_headers(server.request("GET", "/health", headers=headers)) == {}

    with Server(pawl, tiny_models / "qwen2", "--allowed-origins", "*", "--threads", 1) as anyone:
        response = anyone.request("OPTIONS", PATH, headers=headers)
    assert cors_headers(response)["Allow-Origin"] == ORIGIN


@pytest.mark.parametrize("origin", ["localhost:3000", f"{ORIGIN}/app", "https://*.example", "/"])
def test_what_no_browser_sends_as_an_origin_stops_the_start(pawl, origin):
    assert f'"{origin}" is no origin' in start_failure(pawl, "--allowed-origins", origin)


# ---- The log ----


def test_a_line_gives_the_counts_and_probes_leave_none(guarded):
    reply = guarded.request("POST", PATH, SHORT, KEYED | {"X-Request-Id": "counted"}).json()
    line = logged(guarded, "counted")
    for path in "/health", "/readyz", "/livez", "/metrics":
        guarded.request("GET", path, headers={"X-Request-Id": "probe"})
    guarded.request("POST", "/tokenize", SHORT, KEYED | {"X-Request-Id": "last"})

    assert (line["id"], line["end"], line["reply"]) == (reply["id"], "length", 2)
    assert line["prompt"] == reply["usage"]["prompt_tokens"]
    assert "queue_ms" not in line, "that takes --trace"
    assert logged(guarded, "last")["status"] == 200
    assert "probe" not in guarded.log()


def test_a_clients_text_cannot_forge_a_line_or_a_field(guarded):
    path = "/x%0Apawl:%20request:%20status=200%1B[2J%FF"
    request_id = 'a status=200\t"é"'

    response = guarded.request("GET", path, headers={"X-Request-Id": request_id})

    line = logged(guarded, request_id)
    assert line["route"] == "/x%0Apawl:%20request:%20status%3D200%1B%5B2J%FF"
    assert line["status"] == 401
    assert "X-Request-Id" not in response.headers


def test_a_long_request_id_is_cut_in_the_log_and_not_echoed(guarded):
    with guarded.connect() as sock:
        sock.sendall(encode_request("GET", "/v1/models", b"", KEYED | {"X-Request-Id": "z" * 129}))

        assert "X-Request-Id" not in Response.read(sock).headers
    assert logged(guarded, "z" * 128)["status"] == 200
