"""`pawl run` at a terminal."""

import re

import pytest
from tokenizers import Tokenizer

from command_line import Terminal, call, edited_model, token_counts

CTRL_C, CTRL_D = "\x03", "\x04"
AFTER_STATS = r"p95 \S+ ms\n\n> "


@pytest.fixture
def model(tiny_models):
    return tiny_models / "llama"


@pytest.fixture
def chat(pawl, model):
    """A chat whose replies are empty, so that the length of each prompt is known."""
    flags = ["--system", "Be brief.", "--max-tokens", 0, "--context", 128, "--stats"]
    with Terminal(pawl, "run", model, *flags) as terminal:
        terminal.read_through("\n> ")
        yield terminal
        terminal.type(CTRL_D)
        terminal.finish()


def say(terminal, keys):
    terminal.type(keys + "\n")
    return terminal.read_through(AFTER_STATS)


def prompt_length(model, *messages):
    text = "<|im_start|>system\nBe brief.<|im_end|>\n" + "<|im_end|>\n".join(
        f"<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n" for message in messages
    )
    return len(Tokenizer.from_file(str(model / "tokenizer.json")).encode(text))


def test_a_prompt_holds_the_earlier_turns_until_they_are_cleared(chat, model):
    assert token_counts(say(chat, "one"))[0] == prompt_length(model, "one")
    assert token_counts(say(chat, "two"))[0] == prompt_length(model, "one", "two")

    chat.type("/clear\n")
    chat.read_through("> ")

    assert token_counts(say(chat, "three"))[0] == prompt_length(model, "three")


def test_lines_pasted_together_are_one_message(chat, model):
    assert token_counts(say(chat, "one\ntwo"))[0] == prompt_length(model, "one\ntwo")


def test_a_backslash_continues_a_message(chat, model):
    chat.type("one\\\n")
    chat.read_through(r"\. ")

    assert token_counts(say(chat, "two"))[0] == prompt_length(model, "one\ntwo")


def test_an_empty_line_sends_nothing_and_ctrl_c_drops_what_was_typed(chat, model):
    chat.type(" \n")
    assert chat.read_through("> ") == "> "
    chat.type("half a thought" + CTRL_C)
    chat.read_through("Ctrl-D leaves.\n> ")

    assert token_counts(say(chat, "one"))[0] == prompt_length(model, "one")


def test_a_full_context_forgets_the_oldest_turns(chat, model):
    first, second, third = "1" * 40, "2" * 20, "3" * 20
    assert prompt_length(model, first, second, third) > 128
    say(chat, first)
    say(chat, second)

    shown = say(chat, third)

    assert "the context is full" in shown
    assert token_counts(shown)[0] == prompt_length(model, second, third)


def test_a_message_too_long_by_itself_changes_nothing(chat, model):
    say(chat, "one")

    chat.type("7" * 500 + "\n")
    chat.read_through("too long for the context of 128; it was not sent\n> ")

    assert token_counts(say(chat, "two"))[0] == prompt_length(model, "one", "two")


def test_ctrl_c_stops_a_reply_and_the_chat_goes_on(pawl, model, tmp_path):
    endless = edited_model(model, tmp_path, "config.json", max_position_embeddings=100_000)
    with Terminal(pawl, "run", endless, "--ignore-eos", "--stats") as terminal:
        terminal.read_through("\n> ")
        for _ in range(2):
            terminal.type("go on\n")
            terminal.read_through(".{20}")

            terminal.type(CTRL_C)

            assert "stop reason  cancelled" in terminal.read_through(AFTER_STATS)
        terminal.type(CTRL_D)
        terminal.finish()


def test_the_model_sees_its_own_earlier_reply(pawl, smollm2):
    flags = ["--temperature", 0, "--max-tokens", 12, "--stats"]
    question, follow_up = "What is the capital of France?", "And of Italy?"
    with Terminal(pawl, "run", smollm2, "--system", "Be brief.", *flags) as terminal:
        terminal.read_through("\n> ")
        answer = say(terminal, question).partition("\ndevice ")[0]
        second = say(terminal, follow_up)

    assert "Paris" in answer
    turns = {"system": "Be brief.", "user": question, "assistant": answer}
    written = "".join(
        f"<|im_start|>{role}\n{text}<|im_end|>\n"
        for role, text in [*turns.items(), ("user", follow_up)]
    )
    raw = call(pawl, "run", smollm2, written + "<|im_start|>assistant\n", "--raw", *flags)
    assert second.startswith(raw.stdout)
    assert token_counts(second) == token_counts(raw.stderr)


def test_reasoning_is_dimmed_and_kept_apart_in_the_history(pawl, tiny_models, tmp_path):
    trained, template = tiny_models / "trained", tmp_path / "template.jinja"
    source = (trained / "chat_template.jinja").read_text()
    template.write_text(source.replace("loop.index0 > question.at", "true"))  # keeps reasoning
    flags = ["--chat-template", template, "--chat-template-kwargs", '{"enable_thinking": true}']
    flags += ["--temperature", 0, "--max-tokens", 64, "--threads", 1, "--stats"]
    with Terminal(pawl, "run", trained, *flags) as terminal:
        terminal.read_through("\n> ")
        first, second = (say(terminal, "Count from 3 to 9.") for _ in range(2))

    dim = r"\x1b\[2m(.*?)\x1b\[22m"
    assert "".join(re.findall(dim, first)) == "I start at 3 and stop at 9."
    assert re.sub(dim, "", first).startswith("\n\n3, 4, 5, 6, 7, 8, 9.\n")
    n_prompt, n_reply = token_counts(first)
    assert token_counts(second)[0] == n_prompt + n_reply + 1 + n_prompt  # 1 for a line break
