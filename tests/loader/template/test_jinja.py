"""The template language, compared with Jinja as transformers sets it up."""

import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = json.loads((Path(__file__).parent / "variables.json").read_text(encoding="utf-8"))

LINES = (Path(__file__).parent / "snippets.txt").read_text(encoding="utf-8").split("\n")
SNIPPETS = {
    number: line.replace("↵", "\n").replace("→", "\t")
    for number, line in enumerate(LINES, 1)
    if line and not line.startswith("#")
}


@pytest.fixture(scope="module")
def render(driver):
    def run(sources, variables):
        jobs = json.dumps([{"template": source, "variables": variables} for source in sources])
        return json.loads(subprocess.check_output([driver("template")], input=jobs.encode()))

    return run


@pytest.fixture(scope="module")
def results(render):
    sources = [source.removeprefix("!") for source in SNIPPETS.values()]
    return dict(zip(SNIPPETS, render(sources, VARIABLES), strict=True))


def jinja(source, variables):
    return _compile_jinja_template(source).render(**variables)


@pytest.mark.parametrize("line", [n for n, source in SNIPPETS.items() if source[0] != "!"])
def test_a_snippet_renders_as_in_jinja(results, line):
    assert results[line] == {"text": jinja(SNIPPETS[line], VARIABLES)}


@pytest.mark.parametrize("line", [n for n, source in SNIPPETS.items() if source[0] == "!"])
def test_a_snippet_that_jinja_refuses_is_refused(results, line):
    with pytest.raises(Exception):  # noqa: B017 (Jinja lets Python's own errors through)
        jinja(SNIPPETS[line][1:], VARIABLES)
    assert results[line].get("error", "").startswith("line 1: "), results[line]


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_any_line_ending_reads_as_in_jinja(render, ending):
    source = "a\n  {% if n %}\n{{ 'b\nc' }}\n  {% endif %}\nd\n".replace("\n", ending)
    assert render([source], VARIABLES) == [{"text": jinja(source, VARIABLES)}]


@pytest.mark.parametrize("expression", ["c | upper", "c | lower", "c | trim", "[c]", "c.isalpha()"])
def test_every_character_is_treated_as_in_python(render, expression):
    """Ideographs and syllables are many and alike, so one in 50 stands for them."""
    characters = [
        c
        for c in map(chr, range(min(sys.maxunicode, 0x1FFFF)))
        if unicodedata.category(c) not in ("Cn", "Cs", "Co")
        and (unicodedata.category(c) != "Lo" or ord(c) % 50 == 0)
    ]
    source = "{% for c in text %}{{ " + expression + " }}\ue000{% endfor %}"
    variables = {"text": "".join(characters)}

    (ours,) = render([source], variables)

    theirs = jinja(source, variables)
    rows = zip(characters, ours["text"].split("\ue000"), theirs.split("\ue000"), strict=False)
    assert [(hex(ord(c)), a, b) for c, a, b in rows if a != b] == []
    assert len(ours["text"]) == len(theirs)
