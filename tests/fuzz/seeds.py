"""The inputs that each harness starts from, made of the tests' own data. A harness's first comment
gives the form of its inputs."""

import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import schemas
from tests.fuzz import gguf_bytes, seed_requests

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent
DATA, MODELS = TESTS / "data", TESTS / "data" / "models"
TOOLS = json.loads((HERE / "tools.json").read_text())["tools"]

Seeds = Iterator[bytes]
PADDED, QUANTISED, FOUR_BITS = 1, 2, 4


def join(*sections: object) -> bytes:
    """What is neither bytes nor a string becomes JSON."""
    texts = [s if isinstance(s, str | bytes) else compact(s) for s in sections]
    return b"\n%%%\n".join(t.encode() if isinstance(t, str) else t for t in texts)


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def named(name: str, contents: object) -> bytes:
    return f"{name}\n".encode() + join(contents)


def c_strings(path: Path) -> Iterator[str]:
    """Neighbours are joined, and escapes undone."""
    code = re.sub(
        r"/\*.*?\*/|'(?:\\.|[^'\\\"])'(?=[ ,;:)\]}])|#include .*?\n",
        "",
        path.read_text(),
        flags=re.S,
    )
    for run in re.findall(r'(?<!\')(?:"(?:\\.|[^"\\\n])*"\s*)+', code):
        text = "".join(re.findall(r'"((?:\\.|[^"\\\n])*)"', run))
        try:
            yield text.encode().decode("unicode_escape").encode("latin-1").decode()
        except UnicodeError:
            continue


def cache() -> Seeds:
    def file(parent: int, key: int, kind: str, mend: int = 3) -> bytes:
        n_blocks = 3 if kind == "state" else 1
        header = struct.pack("<8sIIQ24x", b"pawlkv\n", 1, n_blocks, 24)
        name = f"pawl-{parent:032x}-{key:032x}-{16 * key:07x}.{kind}"
        return named(name, bytes([mend]) + header + bytes(range(24 * n_blocks)))

    yield join(file(0, 1, "page"), file(1, 2, "state"), named(f"pawl-{5:016x}.tmp", "half"))
    yield join(file(0, 1, "page", mend=1), file(0, 2, "page", mend=2))
    yield join(*(file(key, key + 1, "page") for key in range(7)))


def gguf() -> Seeds:
    for path in sorted(DATA.glob("*/*.gguf")):
        keys, tensors = gguf_bytes.read(path)
        keys = {key: value for key, value in keys.items() if not key.startswith("tokenizer.")}
        yield bytes([PADDED]) + gguf_bytes.write(keys, tensors)
    for kind in (0, 1, 30, 8, 2, 3, 6, 7, 10, 11, 12, 13, 14, 20, 21, 23, 40, 43):
        file = gguf_bytes.write({}, [gguf_bytes.tensor("x.weight", (256, 1), kind)])
        yield (
            bytes([QUANTISED | FOUR_BITS]) + file + bytes(range(40, 104)) * (16 if kind == 0 else 8)
        )
    counts = {"split.count": 2, "split.tensors.count": 2}
    parts = [
        gguf_bytes.write(
            gguf_bytes.encode(counts | {"split.no": i}), [gguf_bytes.tensor(name, (32, 2), 8)]
        )
        for i, name in enumerate("ab")
    ]
    yield bytes([PADDED]) + join(*parts)


def http() -> Seeds:
    post = "POST /v1/chat/completions?a=b HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer one\r\n"
    yield join(f"{post}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n{{}}GET /%41 HTTP/1.0\n\n")
    yield join(f"{post}Transfer-Encoding: chunked\r\n\r\n1;x\r\n{{\r\n1\r\n}}\r\n0\r\nA: b\r\n\r\n")
    yield join(post + "a:\n" * 126 + "X-Api-Key: two\n\n")
    yield from (join(s) for s in c_strings(TESTS / "server/http/test_parser.c") if "\n" in s)


def jinja() -> Seeds:
    for line in (TESTS / "loader/template/snippets.txt").read_text().split("\n"):
        if line and not line.startswith("#"):
            yield join(line.removeprefix("!").replace("↵", "\n").replace("→", "\t"))
    chat = {"messages": seed_requests.MESSAGES, "tools": TOOLS}
    for path in (MODELS / "trained/chat_template.jinja", HERE / "python_calls.jinja"):
        yield join(path.read_text(), chat)
        yield join(
            path.read_text(), {"messages": chat["messages"][:2], "continue_final_message": True}
        )


def _replies() -> Seeds:
    usage = {
        "prompt_tokens": 3,
        "completion_tokens": 2,
        "prompt_tokens_details": {"cached_tokens": 1},
    }
    chunks = [
        {"choices": [{"delta": {"reasoning_content": "Hm", "content": "é", "tool_calls": [{}]}}]},
        {"choices": [{"text": "a", "finish_reason": "length"}], "usage": usage},
    ]
    stream = "".join(f"data: {compact(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    yield join("\0" + stream)
    yield join("\0\ufeff: waiting\r\n\r\n" + stream.replace("\n", "\r\n"))
    yield join('\0event: error\ndata: {"error":\ndata: {"message": "no"}}\n\n')

    def page(*paths: str) -> object:
        file = {"type": "file", "oid": "a" * 40, "size": 9, "lfs": {"oid": "b" * 64}}
        return [file | {"path": path} for path in paths]

    model = {"sha": "c" * 40}
    yield join("\1", model, page("config.json", "tokenizer.json"), page("model.safetensors"))
    files = page("m-Q4_K_M.gguf", "mmproj-F16.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf", "a.bin")
    yield from (join("\1" + tag, model, files) for tag in ("", "q8_0", "m-Q4_K_M.gguf"))
    yield join('\2\ufeff{"a\\u0000": ["\\ud800", -Infinity, NaN, 1e-7, 123456789012345678901234]}')
    yield join('\2{"a": [true, null, -0.5E+2, "\\ud83d\\ude00\\n\\/é"], "b": {}}')


def _tables() -> Seeds:
    tuning = (DATA / "tuning/version-1.json").read_text()
    yield join("\3" + re.sub('"cpu, .*"', '"DEVICE"', tuning))
    yield b"\4" + (DATA / "cost/v1.json").read_bytes()
    yield b"\5" + (DATA / "bench_kernels_v1.json").read_bytes()


def others() -> Seeds:
    yield from _replies()
    yield from _tables()


def requests() -> Seeds:
    for route, body in seed_requests.bodies(TOOLS):
        yield from (bytes([route, template]) + join(body) for template in (0, 1))


def safetensors() -> Seeds:
    def header(path: Path) -> bytes:
        with path.open("rb") as file:
            return file.read(struct.unpack("<Q", file.read(8))[0])

    for config in sorted(DATA.glob("*/*/config.json")):
        settings = [config, *config.parent.glob("*index.json"), *config.parent.glob("hf_quant*")]
        files = [named(path.name, json.loads(path.read_text())) for path in settings]
        files += [named(p.name, header(p)) for p in sorted(config.parent.glob("*.safetensors"))]
        yield bytes([PADDED]) + join(*files)
    one = join({"x.weight": {"dtype": "BF16", "shape": [1, 32], "data_offsets": [0, 64]}})
    whole = struct.pack("<Q", len(one)) + one + bytes(range(40, 104))
    yield bytes([QUANTISED]) + join(named("config.json", {}), named("model.safetensors", whole))


def schema() -> Seeds:
    for one, documents in schemas.CASES.values():
        yield join({"schema": one, "strict": True}, compact(documents[-1])[:200])
    for pattern in (r"^(a|\d{2,4}|[^\s\w-])+?\.\x41\u00e9$", r"(?:[\D\b]\S*){0,2}\W|^(?<n>.)$"):
        yield join({"schema": {"type": "string", "pattern": pattern, "maxLength": 9}}, '"a')
    strict = [{"function": tool["function"] | {"strict": True}} for tool in TOOLS]
    for form, call in enumerate(seed_requests.CALLS, 1):
        yield join({"tools": strict, "tool_format": form, "parallel_calls": True}, call)
        yield join({"tools": TOOLS, "tool_format": form, "tool_name": "f", "schema": {}}, call)


def tokenizer() -> Seeds:
    text = "<s>the he\u0301 it's 12345\n\n  \u1100\u1161 😀<|im_end|> t".encode() + b"\xff"
    for family in ("llama", "qwen2", "qwen3_5"):
        folder = MODELS / family
        whole = json.loads((folder / "tokenizer.json").read_text())
        merges = whole["model"]["merges"] = whole["model"]["merges"][:6]
        vocab = [*list(whole["model"]["vocab"])[:256], *("".join(pair) for pair in merges)]
        whole["model"]["vocab"] = {token: i for i, token in enumerate(vocab)}
        others = [*folder.glob("*_config.json"), *folder.glob("*.jinja")]
        yield join(
            text,
            named("tokenizer.json", whole),
            *(named(p.name, p.read_text()) for p in sorted(others)),
        )
        keys, _ = gguf_bytes.read(MODELS / f"{family}.gguf")
        keys = {key: value for key, value in keys.items() if key.startswith("tokenizer.")}
        yield join(text, named("model.gguf", gguf_bytes.write(keys, [])))

    pieces = ["<unk>", "<s>", "</s>", "<0x0A>", "▁", "t", "h", "e", "he", "▁t", "▁the"]
    merges = ["h e", "▁ t", "▁t he"]
    model = {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": merges}
    model |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    added = [
        {"id": 1, "content": "<s>", "special": True, "rstrip": True, "normalized": False},
        {"id": 11, "content": "it", "lstrip": True, "single_word": True, "normalized": True},
    ]
    mark = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    normalizers = [{"type": "NFC"}, {"type": "Prepend", "prepend": "▁"}, mark]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    split = {"type": "Split", "pattern": {"Regex": r"\s+|\p{L}"}, "behavior": "Contiguous"}
    steps = [metaspace, {"type": "Digits"}, split]
    config = {
        "added_tokens_decoder": {"2": {"content": "</s>", "special": True}},
        "chat_template": [
            {"name": "default", "template": "a"},
            {"name": "tool_use", "template": "b"},
        ],
        "eos_token": {"content": "</s>"},
    }
    for form, other in (
        (
            {"normalizer": {"type": "Sequence", "normalizers": normalizers}},
            named("tokenizer_config.json", config),
        ),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}},
            named("special_tokens_map.json", {"bos_token": "<s>"}),
        ),
    ):
        generation = named(
            "generation_config.json", {"eos_token_id": [1, 2], "top_k": 5, "do_sample": True}
        )
        yield join(
            text,
            named("tokenizer.json", form | {"added_tokens": added, "model": model}),
            other,
            generation,
        )
    keys = {
        "model": "llama",
        "tokens": pieces,
        "token_type": [2, 3, 3, 6, *[1] * 6, 4],
        "eos_token_id": 2,
    }
    for more in ({"scores": [-float(i) for i in range(len(pieces))]}, {"merges": merges[:2]}):
        encoded = gguf_bytes.encode({f"tokenizer.ggml.{k}": v for k, v in (keys | more).items()})
        yield join(text, named("model.gguf", gguf_bytes.write(encoded, [])))


def tool_calls() -> Seeds:
    """In the reader's tests a single quote stands for a double one, and a backquote for that."""
    tags = {"<function=": 1, "<tool_call>": 2, "<TOOLCALL>": 4, "<|tool_call_start|>": 5, "{'": 3}
    for path in sorted(TESTS.glob("runtime/chat/test_reader*.c")):
        for text in c_strings(path):
            form = next((form for tag, form in tags.items() if tag in text), 0)
            if (form or "think>" in text) and not text.startswith("["):
                yield bytes([form, 0, 1]) + join(text.replace("'", '"').replace("`", "'"))
    for form, call in enumerate(seed_requests.CALLS, 1):
        yield bytes([form, 0, 1]) + join(call)
        yield bytes([form, 8, 2]) + join(f"Hm.</think>\n\n{call}\n{call} So.", "So", TOOLS)


def traces() -> Seeds:
    azure = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 18:15:46.6805900,374,44\r\n"
    yield (DATA / "recording_v1.jsonl").read_bytes()
    yield join(azure.replace(",374", "Z,374") + "2024-02-29T00:00:00.1+05:30,1,2\r\n")
    yield azure.encode("utf-16")
    yield join(
        'sep=;\n#\nTimestamp;Request tokens;Response tokens;Session ID\n5,5;4;0;"a""b"\n9;1;1;c\n'
    )
    yield join('timestamp_ms,input_length,output_length,hash_ids,priority\n0,600,2,"[1, 2]",-1\n')
    yield join(
        {"timestamp": 1, "input_length": 600, "output_length": 5, "hash_ids": [1, 2], "user": "a"}
    )
    for path in sorted(TESTS.glob("bench/**/test_trace*.c")):
        yield from (join(text) for text in c_strings(path) if text.count("\n") > 1)


MAKERS = (
    cache,
    gguf,
    http,
    jinja,
    others,
    requests,
    safetensors,
    schema,
    tokenizer,
    tool_calls,
    traces,
)
HARNESSES = {make.__name__: make for make in MAKERS}


def write(harness: str, folder: Path) -> list[Path]:
    """Returns the new files, and then the inputs that have been kept from findings."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for i, seed in enumerate(HARNESSES[harness]()):
        paths.append(folder / f"seed-{i}")
        paths[-1].write_bytes(seed)
    return paths + sorted((HERE / "kept" / harness).glob("*"))
