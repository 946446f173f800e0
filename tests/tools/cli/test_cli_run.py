"""`pawl run` with a prompt."""

import json
import re
import unicodedata

import pytest
from tokenizers import Tokenizer

from command_line import Terminal, call, edited_model, error_of, token_counts

GREEDY = ["--temperature", 0, "--max-tokens", 24, "--ignore-eos"]


@pytest.fixture
def model(tiny_models):
    return tiny_models / "qwen2"


@pytest.mark.parametrize("name", ["question", "code"])
def test_the_reply_is_that_of_transformers(pawl, smollm2, tiny_models, name):
    case = json.loads((tiny_models.parent / "smollm2_greedy.json").read_text())[name]
    *system, user = (message["content"] for message in case["messages"])
    flags = [f"--system={text}" for text in system] + ["--max-tokens", len(case["ids"]), "--stats"]

    result = call(pawl, "run", smollm2, user, "--temperature", 0, *flags)

    assert result.stdout == case["text"] + "\n"
    assert token_counts(result.stderr) == (len(case["prompt_ids"]), len(case["ids"]))


def test_the_start_up_report_goes_to_stderr(pawl, model):
    report = call(pawl, "run", model, "hi", *GREEDY, "--threads", 2, "--context", 256).stderr

    assert f"model    {model}: qwen2" in report
    assert re.search(r"device .*, 2 threads", report)
    assert "context  256 tokens" in report
    assert re.search(r"memory .*B = weights .*B \+ scratch .*B \+ pool .*B", report)


def test_stats_has_every_time(pawl, model):
    stats = call(pawl, "run", model, "hi", *GREEDY, "--stats", "--device", "reference").stderr

    phases = ("tokenise", "queue", "restore", "prefill", "decode")
    for label in (*phases, "sampling", "callback", "first token"):
        assert re.search(rf"^{label} +\d+\.\d+ ms", stats, re.MULTILINE)
    assert re.search(r"token gap +mean .* ms, p50 .* ms, p95 .* ms", stats)
    assert "device       reference\nstop reason  length\n" in stats
    assert token_counts(stats)[1] == 24


@pytest.mark.parametrize("piped", ["héllo", "héllo\n", "\ufeffhéllo\r\n"])
@pytest.mark.parametrize("prompt", [[], ["-"]])
def test_a_piped_prompt_is_the_same_as_an_argument(pawl, model, prompt, piped):
    result = call(pawl, "run", model, *prompt, *GREEDY, "--stats", stdin=piped.encode())

    expected = call(pawl, "run", model, "héllo", *GREEDY, "--stats")
    assert result.stdout == expected.stdout
    assert token_counts(result.stderr) == token_counts(expected.stderr)


def test_raw_with_the_template_written_out_is_the_same(pawl, tiny_models):
    model = tiny_models / "llama"  # whose tokenizer adds the BOS that its template writes
    written = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"

    raw = call(pawl, "run", model, written, "--raw", *GREEDY, "--stats")

    assert raw.stdout == call(pawl, "run", model, "hi", *GREEDY).stdout
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    assert token_counts(raw.stderr)[0] == len(tokenizer.encode(written))


def test_a_model_with_no_template_continues_the_prompt(pawl, tiny_models, tmp_path):
    base = edited_model(
        tiny_models / "llama", tmp_path, "tokenizer_config.json", chat_template=None
    )

    result = call(pawl, "run", base, "hi", *GREEDY)

    assert "no chat template" in result.stderr
    assert result.stdout == call(pawl, "run", tiny_models / "llama", "hi", "--raw", *GREEDY).stdout
    assert "template" in error_of(pawl, "run", base, "hi", "--system", "Be brief.", status=2)


@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json"])
def test_a_model_whose_template_cannot_be_parsed_is_at_fault(pawl, tiny_models, tmp_path, file):
    source = '{% include "x" %}'
    broken = edited_model(
        tiny_models / "llama", tmp_path, "tokenizer_config.json", chat_template=source
    )
    if file.endswith(".jinja"):
        (broken / file).write_text(source)
    words = f"the model's chat template in {file} cannot be used: line 1"

    assert words in error_of(pawl, "run", broken, "hi", status=1)
    assert f"warning: {words}" in call(pawl, "run", broken, "hi", "--raw", *GREEDY).stderr


def test_a_template_file_gets_the_system_message_and_the_variables(pawl, model, tmp_path):
    template = tmp_path / "mine.jinja"
    template.write_text("{{ tag }}{% for m in messages %} {{ m.role }}={{ m.content }}{% endfor %}")
    flags = ["--chat-template", template, "--chat-template-kwargs", '{"tag": "Notes"}']

    result = call(pawl, "run", model, 'say "hi"', "--system", "Be brief.", *flags, *GREEDY)

    written = 'Notes system=Be brief. user=say "hi"'
    assert result.stdout == call(pawl, "run", model, written, "--raw", *GREEDY).stdout


def test_sampling_flags_lie_over_the_model_s_defaults(pawl, model, tmp_path):
    narrow = edited_model(model, tmp_path, "generation_config.json", do_sample=True, top_k=1)
    sampled = ["hi", "--max-tokens", 24, "--ignore-eos", "--temperature", 1.5, "--seed", 7]
    greedy = call(pawl, "run", narrow, "hi", *GREEDY).stdout

    assert call(pawl, "run", narrow, *sampled).stdout == greedy
    wide = call(pawl, "run", narrow, *sampled, "--top-k", 0).stdout
    assert wide != greedy
    assert call(pawl, "run", narrow, *sampled, "--top-k", 0).stdout == wide


def test_any_of_several_stops_ends_the_reply(pawl, model):
    words = ["run", model, "hi", "--seed", 1, "--temperature", 2, "--ignore-eos", "--max-tokens=99"]
    whole = call(pawl, *words).stdout
    stop = re.search(r"[a-z]{2}", whole[5:])[0]

    result = call(pawl, *words, "--stop", "no such", "--stop", stop, "--stop", "---", "--stats")

    assert result.stdout == whole[: whole.index(stop)] + "\n"
    assert "stop reason  stop_string" in result.stderr


def test_a_reply_cut_by_the_context_says_so(pawl, model):
    result = call(pawl, "run", model, "hi", "--ignore-eos", "--context", 64, "--stats")

    assert sum(token_counts(result.stderr)) == 64
    assert "cut at the end of the context" in result.stderr
    assert "cut at" not in call(pawl, "run", model, "hi", *GREEDY).stderr


def test_a_reply_cut_by_a_loop_or_the_time_limit_says_so(pawl, model):
    words = ["run", model, "hi", "--temperature", 0, "--ignore-eos", "--max-tokens=500", "--stats"]
    loops = ["--repetition-detection.max-pattern-size=50", "--repetition-detection.min-count=2"]

    looped, late = call(pawl, *words, *loops), call(pawl, *words, "--max-time=1e-9")

    assert "warning: the reply was cut because it looped" in looped.stderr
    assert "stop reason  repetition" in looped.stderr
    assert 2 <= token_counts(looped.stderr)[1] < 500
    assert "warning: the reply was cut at --max-time" in late.stderr
    assert "stop reason  max_time" in late.stderr
    assert token_counts(late.stderr)[1] == 0


def test_dry_breaks_a_loop_unless_the_loop_is_of_breakers(pawl, model):
    words = ["run", model, "a:b:c:d:", "--raw", *GREEDY, "--stop", "no such"]
    loop = "+=" * 10
    plain = call(pawl, *words).stdout
    assert loop in plain

    def with_dry(*breakers):
        flags = [f"--dry-sequence-breakers={text}" for text in breakers]
        return call(pawl, *words, "--dry-multiplier", 100, *flags).stdout

    assert all(loop not in reply for reply in (with_dry(), with_dry(""), with_dry("-")))
    assert with_dry("=", "-") == with_dry("-", "=") == plain


def test_a_prompt_longer_than_the_context_fails(pawl, model):
    assert "context" in error_of(pawl, "run", model, "hi " * 99, "--context", 64, status=1)


def test_a_terminal_gets_no_control_characters_but_a_pipe_does(pawl, model):
    words = ["run", model, "hi", "--seed", 1, "--temperature", 2, "--ignore-eos"]
    words += ["--max-tokens", 1500]
    piped = call(pawl, *words).stdout
    assert {"\x1b", "\r", "\x07", "\x7f"} <= set(piped)

    with Terminal(pawl, *words) as terminal:
        shown = terminal.finish()

    assert {c for c in shown if unicodedata.category(c) == "Cc"} <= {"\n", "\t"}
    assert shown.count("␛") == piped.count("\x1b")


def test_reasoning_goes_to_stderr_and_no_stop_string_ends_it(pawl, tiny_models):
    flags = ["--chat-template-kwargs", '{"enable_thinking": true}', "--stop", "9"]
    flags += ["--temperature", 0, "--max-tokens", 64, "--threads", 1]

    result = call(pawl, "run", tiny_models / "trained", "Count from 3 to 9.", *flags)

    assert result.stdout == "3, 4, 5, 6, 7, 8, \n"
    assert result.stderr.endswith("I start at 3 and stop at 9.\n\n")
