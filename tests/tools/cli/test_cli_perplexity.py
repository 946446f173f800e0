"""`pawl perplexity` against the same sums over a forward pass written in NumPy."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from command_line import call, call_json, error_of

TEXT = "".join(f"Line {i}: the catch holds, <|im_end|> naïve or not.\n" for i in range(6))
BOS = "<|im_start|>"
EXACT = ["--device", "reference", "--kv-type", "f32"]


def qwen2_logprobs(folder, ids):
    """Row i has the logprob of each token that might follow ids[i]."""
    config = json.loads((folder / "config.json").read_text())
    w = {name: t.astype(float) for name, t in load_file(folder / "model.safetensors").items()}
    n_heads = config["num_attention_heads"]
    size = config["hidden_size"] // n_heads
    angles = np.outer(range(len(ids)), config["rope_theta"] ** (-np.arange(0, size, 2) / size))

    def norm(x, name):
        return w[f"{name}.weight"] * x / np.sqrt((x * x).mean(-1)[:, None] + config["rms_norm_eps"])

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def heads(x):
        x = x.reshape(len(ids), -1, size).swapaxes(0, 1)
        return x.repeat(n_heads // len(x), axis=0)

    def rotate(x):
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def log_softmax(x):
        return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)

    x = w["model.embed_tokens.weight"][ids]
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(linear(h, f"{layer}.self_attn.{part}_proj")) for part in "qkv")
        scores = rotate(q) @ rotate(k).swapaxes(1, 2) / np.sqrt(size)
        mixed = np.exp(log_softmax(np.where(np.tri(len(ids)), scores, -np.inf))) @ v
        x = x + linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    output = w.get("lm_head.weight", w["model.embed_tokens.weight"])
    return log_softmax(norm(x, "model.norm") @ output.T)


@pytest.fixture
def model(tiny_models):
    return tiny_models / "qwen2"


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("window", "windows", "adds_bos"), [(32, 0, False), (33, 2, False), (16, 999, True)]
)
def test_the_second_half_of_each_window_is_scored(
    pawl, model, text, tmp_path, window, windows, adds_bos
):
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    bos = tokenizer.token_to_id(BOS)
    if adds_bos:
        model = shutil.copytree(model, tmp_path / "with-bos")
        tokenizer.post_processor = TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, bos)])
        tokenizer.save(str(model / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    ids = tokenizer.encode(TEXT.removesuffix("\n")).ids
    parts = [ids[i : i + window] for i in range(0, len(ids) - window + 1, window)]
    parts = [[bos, *part[1:]] if adds_bos else part for part in parts[: windows or None]]
    losses = []
    for part in parts:
        logprobs = qwen2_logprobs(model, part)
        losses += [-logprobs[i, part[i + 1]] for i in range(window // 2, window - 1)]
    expected = np.exp(np.mean(losses))

    result = call_json(
        pawl, "perplexity", model, text, "--window", window, "--windows", windows, *EXACT
    )

    counts = [result[key] for key in ("text_tokens", "window", "windows", "scored_tokens")]
    assert counts == [len(ids), window, len(parts), len(losses)]
    assert (result["format"], result["format_version"]) == ("perplexity", 1)
    assert result["perplexity"] == pytest.approx(expected, rel=1e-4)  # F32 against F64
    error = expected * np.std(losses, ddof=1) / np.sqrt(len(losses))
    assert result["standard_error"] == pytest.approx(error, rel=1e-4)


def test_the_plain_result_has_the_same_figures(pawl, model, text):
    result = call_json(pawl, "perplexity", model, text, "--window", 32)

    line = call(pawl, "perplexity", model, "-", "--window", 32, stdin=TEXT.encode()).stdout

    assert line.startswith("perplexity {perplexity:.4f} +/- {standard_error:.4f}".format(**result))


def test_a_window_may_be_the_whole_context_but_no_more(pawl, model, text):
    words = ["perplexity", model, text, "--context", 64, "--windows", 1]

    assert call_json(pawl, *words, "--window", 64)["scored_tokens"] == 31
    assert "--window is 65 tokens" in error_of(pawl, *words, "--window", 65, status=2)


def test_a_byte_order_mark_changes_nothing(pawl, model, text):
    plain = call(pawl, "perplexity", model, text, "--window", 32).stdout

    text.write_text(TEXT, encoding="utf-8-sig")

    assert call(pawl, "perplexity", model, text, "--window", 32).stdout == plain


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (TEXT.replace("\n", "\r\n").encode(), "has carriage returns"),
        (b"fine\n" + TEXT.encode("latin-1"), "line 2 of"),
    ],
    ids=["crlf", "latin-1"],
)
def test_bytes_that_change_the_score_get_a_warning(pawl, model, text, data, warning):
    text.write_bytes(data)

    assert warning in call(pawl, "perplexity", model, text, "--window", 32).stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "has 0 tokens"), (b"Short.", "a smaller --window")]
    + [(TEXT.encode(encoding), "UTF-16") for encoding in ("utf-16", "utf-16-be")],
    ids=["empty", "short", "utf-16", "utf-16-unmarked"],
)
def test_a_text_that_cannot_be_scored_is_named(pawl, model, text, data, cause):
    text.write_bytes(data)

    message = error_of(pawl, "perplexity", model, text, status=2)

    assert str(text) in message
    assert cause in message


def test_a_missing_text_is_a_failure(pawl, model, tmp_path):
    assert "none.txt" in error_of(pawl, "perplexity", model, tmp_path / "none.txt", status=1)
