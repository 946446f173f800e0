"""Ways to spoil a good request, each with the status that it must get."""

import json
from dataclasses import dataclass
from random import Random

from bench.soak.cases import Case
from bench.soak.wire import KEY_HEADER, head, post

_BAD_FIELDS: list[dict[str, object]] = [
    {"temperature": 7},
    {"seed": "x"},
    {"top_k": 1.5},
    {"logit_bias": {"99999": 1}},
    {"stream": "yes"},
    {"cache_salt": 5},
]
_BAD_SCHEMA = {"type": "json_schema", "json_schema": {"strict": True, "schema": {"not": {}}}}
_ODD_ROLE = [{"role": "user", "content": "Hello"}, {"role": "narrator", "content": "Silence."}]
_CHAT, _COMPLETIONS = "/v1/chat/completions", "/v1/completions"


@dataclass(frozen=True)
class Malformed:
    name: str
    data: bytes
    status: int


def _in_http(random: Random, case: Case) -> Malformed:
    path, body = case.path, case.body
    chunked = head("POST", path, f"{KEY_HEADER}Transfer-Encoding: chunked\r\n")
    ways = [
        ("no request line", b"hello\r\n\r\n", 400),
        ("a TLS greeting", b"\x16\x03\x01" + random.randbytes(60) + b"\r\n\r\n", 400),
        ("another protocol", post(path, body).replace(b"HTTP/1.1", b"HTTP/3.0", 1), 400),
        ("a bad escape", post(f"{path}%zz", body), 400),
        ("a header with no colon", post(path, body, f"{KEY_HEADER}Accept\r\n"), 400),
        ("two lengths", post(path, body, f"{KEY_HEADER}Content-Length: 1\r\n"), 400),
        ("a negative length", head("POST", path, f"{KEY_HEADER}Content-Length: -1\r\n"), 400),
        ("a chunk with no size", chunked + b"zz\r\n" + body, 400),
        ("a chunk beyond its size", chunked + b"2\r\n" + body + b"\r\n", 400),
        ("no key", post(path, body, ""), 401),
        ("a wrong key", post(path, body, "x-api-key: other\r\n"), 401),
        ("an unknown route", post(f"/v2{path}", body), 404),
        ("a wrong method", head("GET", path, KEY_HEADER), 405),
        ("a huge body", head("POST", path, f"{KEY_HEADER}Content-Length: {1 << 40}\r\n"), 413),
        ("a compressed body", post(path, body, f"{KEY_HEADER}Content-Encoding: gzip\r\n"), 415),
        ("an odd expectation", post(path, body, f"{KEY_HEADER}Expect: rain\r\n"), 417),
        ("many headers", post(path, body, KEY_HEADER + "A: b\r\n" * 200), 431),
        ("a huge header", post(path, body, f"{KEY_HEADER}A: {'b' * 70_000}\r\n"), 431),
    ]
    return Malformed(*random.choice(ways))


def _in_json(random: Random, case: Case) -> Malformed:
    body = case.body
    ways = [
        ("JSON cut short", body[: random.randrange(len(body))]),
        ("text after the JSON", body + b"}"),
        ("no object", b"[" + body + b"]"),
        ("an empty object", b"{}"),
        ("stray bytes", b"{\xff\x00" + body[1:]),
        ("deep nesting", b'{"a": ' + b"[" * 5000 + b"]" * 5000 + b", " + body[1:]),
    ]
    name, spoiled = random.choice(ways)
    return Malformed(name, post(case.path, spoiled), 400)


def _in_fields(random: Random, case: Case, context: int) -> Malformed:
    hello = {"messages": [{"role": "user", "content": "Hello"}], "stream": case.is_stream}
    ways: list[tuple[str, str, object]] = [
        ("a schema that cannot be enforced", _CHAT, hello | {"response_format": _BAD_SCHEMA}),
        ("an unknown role", _CHAT, hello | {"messages": _ODD_ROLE}),
        ("a second prompt that is too long", _COMPLETIONS, {"prompt": [[1], [1] * context]}),
    ]
    if "token" not in case.path:
        fields = json.loads(case.body) | random.choice(_BAD_FIELDS)
        ways += [("a bad field", case.path, fields)] * 3
    name, path, body = random.choice(ways)
    return Malformed(name, post(path, json.dumps(body).encode()), 400)


def spoil(random: Random, case: Case, context: int) -> Malformed:
    layer = random.random()
    if layer < 0.5:
        return _in_http(random, case)
    return _in_json(random, case) if layer < 0.75 else _in_fields(random, case, context)
