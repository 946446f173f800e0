from collections.abc import Iterator
from pathlib import Path

import openai
import pytest

from clients import openai_client
from scripted import ScriptFile
from serving import PATIENT, Server

TEMPLATE = """\
{#- It can be given tools, as it names <tool_call>, <function= and <parameter=. #}
{%- if tools %}TOOLS {{ tools | tojson }}{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{{ opening }}{% endif %}"""


@pytest.fixture(scope="session")
def server(
    pawl: Path, tiny_models: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Server]:
    """The tiny hybrid model, with a template that shows what it is given."""
    template = tmp_path_factory.mktemp("server") / "template.jinja"
    template.write_text(TEMPLATE)
    flags = ["--served-model-name", "org/tiny", "--chat-template", template, "--context", 2048]
    flags += ["--max-batch", 12, "--threads", 1, *PATIENT]
    with Server(pawl, tiny_models / "qwen3_5", *flags) as running:
        yield running


@pytest.fixture(scope="session")
def llama_server(pawl: Path, tiny_models: Path) -> Iterator[Server]:
    """A tiny model whose tokenizer adds a BOS token, with a short context."""
    with Server(pawl, tiny_models / "llama", "--context", 64, "--threads", 1) as running:
        yield running


@pytest.fixture(scope="session")
def client(server: Server) -> Iterator[openai.OpenAI]:
    with openai_client(server) as made:
        yield made


@pytest.fixture
def script(tmp_path) -> ScriptFile:
    return ScriptFile(tmp_path)
