"""Where drafts come from, and what happens when a head or a draft model cannot be used."""

import json
import re
import shutil
from pathlib import Path

import pytest

from command_line import call, call_json
from tools import trained_gguf
from tools.gguf_writer import write_gguf

STORY = ["Tell me a story.", "--temperature", "0", "--max-tokens", "80", "--stats"]


def drafts(done):
    return tuple(map(int, re.search(r"drafts +(\d+) of (\d+) accepted", done.stderr).groups()))


def warnings(done):
    return [line for line in done.stderr.splitlines() if "warning" in line]


def drafter(done):
    return re.search(r"pawl: draft +([\w+]+)", done.stderr)[1]


def renamed(source: Path, target: Path, old: bytes, new: bytes) -> Path:
    """A copy of a file in which one tensor goes by another name of the same length."""
    data = source.read_bytes()
    assert data.count(old) == 1 and len(old) == len(new)
    target.write_bytes(data.replace(old, new))
    return target


@pytest.fixture
def trained(tiny_models):
    return tiny_models / "trained"


def test_a_head_drafts_alike_from_each_kind_of_file(pawl, trained, trained_ggufs, tmp_path):
    model = shutil.copy(trained_ggufs.without_head, tmp_path / "tiny-v1-Q4_K_M.gguf")
    shutil.copy(trained_ggufs.head_alone, tmp_path / "mtp-tiny-v1-Q8_0.gguf")
    for other in ("mtp-tiny-v1-A-Q8_0.gguf", "mtp-tiny-v1-9B.gguf"):
        (tmp_path / other).write_text("the head of another model")
    plain = call(pawl, "run", trained, *STORY, "--draft", "none")

    runs = [
        call(pawl, "run", path, *STORY, "--draft", draft, "--draft-depth", "3")
        for path, draft in [
            (trained, "mtp"),
            (trained_ggufs.with_head, "mtp"),
            (trained_ggufs.without_head, trained_ggufs.head_alone),
            (model, "mtp"),
        ]
    ]

    accepted, drafted = drafts(runs[0])
    assert drafted / 3 < accepted < drafted and drafts(plain) == (0, 0)
    for done in runs:
        assert (done.stdout, drafts(done), drafter(done)) == (plain.stdout, drafts(runs[0]), "mtp")
        assert not warnings(done)


@pytest.fixture(
    params=["no head", "only declared", "partial GGUF", "partial folder", "bad sibling"]
)
def headless(request, trained, trained_ggufs, tmp_path):
    """A model whose head cannot be used, and the cause that should be named."""
    if request.param == "only declared":
        tensors = [t for t in trained_gguf.tensors().items() if not t[0].startswith("blk.4.")]
        declared = trained_gguf.with_head(trained_gguf.model_metadata())
        path = tmp_path / "a.gguf"
        write_gguf(path, "qwen35", declared, trained_gguf.tokenizer_metadata(), tensors)
        return path, "there is no MTP head"
    if request.param == "partial GGUF":
        path = renamed(trained_ggufs.with_head, tmp_path / "a.gguf", b".hnorm.", b".xnorm.")
        return path, "blk.4.nextn.hnorm.weight"
    if request.param == "partial folder":
        folder = shutil.copytree(trained, tmp_path / "a")
        weights = folder / "model.safetensors"
        renamed(weights, weights, b"mtp.layers.0.mlp.down_proj", b"mtp.layers.9.mlp.down_proj")
        return folder, "mtp.layers.0.mlp.down_proj.weight"
    model = shutil.copy(trained_ggufs.without_head, tmp_path / "a.gguf")
    if request.param == "no head":
        return model, "there is no MTP head"
    (tmp_path / "mtp-a.gguf").write_bytes(trained_ggufs.head_alone.read_bytes()[:-5000])
    return model, "mtp-a.gguf"


def test_without_a_whole_head_auto_warns_once_and_drafts_from_suffixes(pawl, trained, headless):
    model, cause = headless
    words = [
        "Count from 12 to 40.",
        "--raw",
        "--temperature",
        "0",
        "--max-tokens",
        "200",
        "--stats",
    ]

    done = call(pawl, "run", model, *words, "--ignore-eos", "--draft-depth", "4")

    assert len(warnings(done)) == 1 and cause in warnings(done)[0]
    assert drafter(done) == "suffix" and drafts(done)[1] > 0
    assert done.stdout == call(pawl, "run", model, *words, "--ignore-eos", "--draft", "none").stdout


def test_a_head_that_was_given_up_on_takes_no_memory(pawl, headless):
    sizes = [
        call_json(pawl, "inspect", headless[0], "--draft", draft)["memory"]
        for draft in ("auto", "suffix")
    ]

    assert sizes[0] == sizes[1]


def test_without_a_whole_head_mtp_is_an_error(pawl, headless):
    model, cause = headless

    done = call(pawl, "run", model, "Hello", "--draft", "mtp", status=1)

    assert "cannot draft with mtp" in done.stderr and cause in done.stderr


def test_auto_gives_way_when_only_the_model_fits(pawl, trained):
    flags = ["inspect", trained, "--context", "512", "--chunk", "16", "--json"]
    plain = json.loads(call(pawl, *flags, "--draft", "none").stdout)["memory"]
    pool = plain["state_bytes_per_sequence"] + 512 * plain["kv_bytes_per_token"]
    flags += ["--memory", plain["weight_bytes"] + plain["scratch_bytes"] + pool]

    done = call(pawl, *flags)

    assert json.loads(done.stdout)["engine"]["draft"] == "none"
    assert len(warnings(done)) == 1 and "speculation is off" in warnings(done)[0]
    assert "the model needs" in call(pawl, *flags, "--draft", "mtp", status=1).stderr


def test_a_family_without_heads_gets_no_warning(pawl, tiny_models):
    done = call(pawl, "run", tiny_models / "llama", "Hello", "--raw", "--max-tokens", "4")

    assert drafter(done) == "suffix" and not warnings(done)


def test_a_draft_model_with_another_vocabulary_is_refused_by_name(pawl, tiny_models, trained):
    done = call(pawl, "run", trained, "Hello", "--draft", tiny_models / "llama.gguf", status=1)

    assert f"{tiny_models / 'llama.gguf'} cannot draft for {trained}" in done.stderr
    assert "another vocabulary" in done.stderr


def test_the_head_of_another_model_is_refused(pawl, tiny_models, trained_ggufs):
    head = trained_ggufs.head_alone

    for model, cause in [("qwen3_5", "eh_proj"), ("llama", "the llama family has no MTP head")]:
        done = call(pawl, "inspect", tiny_models / model, "--draft", head, status=1)
        assert str(head) in done.stderr and cause in done.stderr


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--draft", "mpt"], "auto, none, mtp, suffix or a model, not mpt"),
        (["--draft", ""], "auto, none, mtp, suffix or a model"),
        (["--draft-depth", "17"], "from 0 to 16"),
        (["--draft-vocab", "5"], "at least 20"),
    ],
)
def test_a_wrong_flag_is_a_wrong_call(pawl, trained, flags, message):
    assert message in call(pawl, "run", trained, "Hello", *flags, status=2).stderr


@pytest.mark.long
def test_a_real_model_drafts_for_itself_from_a_trimmed_head(pawl, smollm2):
    words = ["run", smollm2, "Name the planets, and describe Neptune.", "--quant", "q8_0"]
    words += ["--seed", "1", "--temperature", "0.7", "--max-tokens", "60", "--stats"]

    done = call(pawl, *words, "--draft", smollm2, "--draft-depth", "4")

    accepted, drafted = drafts(done)
    assert "from 36864 tokens" in done.stderr and accepted > 0.8 * drafted
    assert done.stdout == call(pawl, *words, "--draft", "none").stdout
