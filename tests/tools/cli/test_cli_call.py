"""Help, the forms of a flag, and what a wrong call is told."""

import re
import subprocess
from pathlib import Path

import pytest

from command_line import call, call_json, error_of

ROOT = Path(__file__).resolve().parents[3]
COMMANDS = [
    "serve",
    "run",
    "pull",
    "inspect",
    "perplexity",
    "doctor",
    "tune",
    "bench model",
    "bench kernels",
    "bench gpu",
    "bench masks",
    "bench serve",
    "replay",
    "rank",
]


@pytest.mark.parametrize("word", ["help", "--help", "-h"])
def test_help_lists_every_command(pawl, word):
    text = call(pawl, word).stdout

    assert re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", text, re.MULTILINE) == COMMANDS


def test_no_command_is_a_wrong_call_that_shows_the_help(pawl):
    result = call(pawl, status=2)

    assert (result.stdout, result.stderr) == ("", call(pawl, "help").stdout)


@pytest.mark.parametrize(
    ("line", "status"), [("bench", 2), ("bench modle x", 2), ("help bench", 0), ("bench --help", 0)]
)
def test_bench_without_one_of_its_commands_lists_them_all(pawl, line, status):
    result = call(pawl, *line.split(), status=status)

    listed = re.findall(r"^  (\w+ \w+) ", result.stderr if status else result.stdout, re.MULTILINE)
    assert listed == [command for command in COMMANDS if command.startswith("bench ")]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_way_to_ask_for_help_gives_the_same(pawl, command):
    words = command.split()

    text = call(pawl, "help", *words).stdout

    assert text.startswith(f"Usage: pawl {command} ")
    assert call(pawl, *words, "--help").stdout == text
    assert call(pawl, *words, "model", "--no-such-flag", "-h").stdout == text


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag(pawl, command):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))

    flags = re.findall(r"^  (--[a-z-]+)", call(pawl, "help", *command.split()).stdout, re.MULTILINE)

    assert flags
    assert [flag for flag in flags if not re.search(rf"{flag}(?![a-z-])", manual)] == []


def test_a_switch_that_starts_on_says_so(pawl):
    assert re.search(r"^  --speculate .*\(default: on\)$", call(pawl, "help", "run").stdout, re.M)


def test_the_version_is_the_header_s(pawl):
    version = re.search(r'PAWL_VERSION "(.+)"', (ROOT / "runtime/pawl.h").read_text())[1]

    assert call(pawl, "--version").stdout == f"pawl {version}\n"


# The model does not exist, so each of these must be caught before anything is loaded.
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu none", "there is no command rnu; did you mean `pawl run`?"),
        ("bench none", "there is no command bench none"),
        ("bench", "bench needs a second word"),
        ("help insepct", "did you mean `pawl inspect`?"),
        ("dance", "there is no command dance"),
        ("--threads 2 run none", "a command must come before --threads"),
        ("run", "MODEL is missing from pawl run MODEL [PROMPT]"),
        ("perplexity none", "FILE is missing"),
        ("run none two words", '"words" is one argument too many'),
        ("run none --temprature 0", "run has no flag --temprature; did you mean --temperature?"),
        ("run none --temp=0", "run has no flag --temp; did you mean --temperature?"),
        ("run none -stats", "did you mean --stats?"),
        ("run none --maxtokens 4", "did you mean --max-tokens?"),
        ("run none -5", "put -- before an argument"),
        ("pull none --threads 2", "pull has no flag --threads"),
        ("inspect none --top-k 2", "inspect has no flag --top-k"),
        ("run none --system", "--system needs a value"),
        ("run none --system --stats", "--system needs a value"),
        ("run none --temperature 3", "--temperature must be from 0 to 2, not 3"),
        ("run none --top-p nan", "--top-p must be from 0 to 1"),
        ("serve none --dry-base 0", "--dry-base must be from 1 to 100, not 0"),
        (
            "serve none --repetition-detection.max-pattern-size 9",
            "--repetition-detection.min-count must be at least 2, not 0",
        ),
        ("run none --top-k many", "--top-k must be a whole number, not many"),
        ("run none --threads 1.5", "--threads must be a whole number"),
        ("run none --memory lots", "--memory must be a size such as"),
        ("run none --raw=yes", "--raw must be true or false"),
        ("run none hi --raw --system brief", "--raw uses no template"),
        ("run none hi --stop=", "--stop must not be empty"),
        ("run none hi --chat-template-kwargs [1]", "--chat-template-kwargs must be a JSON object"),
        ("run none hi --chat-template-kwargs {a:1}", "must be a JSON object"),
        ("run none", "the prompt is empty"),
        ("perplexity none text --window 1", "--window must be from 5"),
        ("bench model none --streams 0", "--streams must be from 1"),
        ("bench model none --prompt-tokens 0 --reply-tokens 0", "nothing to measure"),
        ("bench model", "needs MODEL or --synthetic NAME"),
        ("bench model none --synthetic llama3.2-1b", "--synthetic takes the place of MODEL"),
        ("bench model --synthetic 9b", "qwen3.5-27b, qwen3.5-35b-a3b or llama3.2-1b, not 9b"),
        ("bench gpu --device cpu", "--device must be cuda or cuda:N, not cpu"),
        ("bench serve", "URL is missing from pawl bench serve URL"),
        ("bench serve none --rate 0", "--rate must be from 0.001"),
        ("bench serve none --route responses", "--route must be chat or completions"),
        ("bench serve none --prefixes 2", "--prefixes needs --prefix-tokens"),
        ("bench serve none --load 2", "--load needs --trace"),
        ("bench serve none --words", "--words needs --trace"),
        ("bench serve none --trace none --rate 2", "--rate is for a generated workload"),
        ("bench serve none --extra-body [1]", "--extra-body must be a JSON object"),
        ('bench serve none --extra-body {"stream":false}', '--extra-body cannot set "stream"'),
        ("bench serve none --api-key a --api-key-file b", "not both"),
        ("doctor --device abacus", "--device must be auto, cuda"),
        ("doctor none --quant q3", "--quant must be q8_0 or q4_k"),
    ],
)
def test_a_wrong_call_exits_2_and_says_why(pawl, line, message):
    assert message in error_of(pawl, *line.split(), status=2)


@pytest.mark.parametrize("command", ["inspect", "run"])
@pytest.mark.parametrize("flag", ["--device", "--quant", "--kv-type"])
def test_a_value_that_the_engine_refuses_is_a_wrong_call(pawl, tmp_path, command, flag):
    model = tmp_path / "never-looked-for"

    message = error_of(pawl, command, model, flag, "abacus", stdin=b"hi", status=2)

    assert message.startswith(flag)
    assert "abacus" in message


def test_flags_take_either_form_in_any_place_and_the_last_one_counts(pawl, tiny_models):
    before = ["--context", "99", "--max_batch=3", "--tensors"]
    after = ["--context=128", "--chunk", "16", "--tensors=false"]

    result = call_json(pawl, "inspect", *before, tiny_models / "qwen2", *after)

    assert [result["engine"][key] for key in ("context", "max_batch", "chunk")] == [128, 3, 16]
    assert result["tensors"] is None


def test_words_after_two_hyphens_are_arguments(pawl, tiny_models):
    words = ["run", tiny_models / "qwen2", "--max-tokens", 8, "--seed", 1]

    assert call(pawl, *words, "--", "--help").stdout == call(pawl, *words, stdin=b"--help").stdout


def test_output_that_cannot_be_written_is_a_failure(pawl, tiny_models):
    for words in (["help"], ["run", tiny_models / "qwen2", "hi"]):
        with open("/dev/full", "w") as full:
            result = subprocess.run(
                [pawl, *words], stdout=full, stderr=subprocess.PIPE, text=True, check=False
            )

        assert result.returncode == 1
        assert "cannot write the output: No space left" in result.stderr
