"""Grammars and their masks, through tests/drivers/grammar.c, against jsonschema and `re`."""

import itertools
import json
import random
import re
import subprocess

import pytest

from python_calls import CLOSE, OPEN, parse_calls
from schemas import (
    BOOLEAN,
    CASES,
    INTEGER,
    NULL,
    NUMBER,
    SCHEMAS,
    STRING,
    array,
    parse,
    record,
    ref,
    text,
    validate,
)
from vocabularies import write_gguf

XML, HERMES, LLAMA3, NEMOTRON, PYTHON = range(1, 6)

PIECES = [
    *'""""{}[],,::  \n\n\t\\\\/-+.eE0123456789abcxyzAZ@<>=',
    *["true", "null", "\\u", "\\ud83d", "\\ude00", "00e9", "é", "😀", "漢", "ab", "name", "kind"],
    *["</", "parameter", "\n</parameter>", "<tool_call>", "a" * 17, " " * 20],
    *["'", "'", "\\'", "')", "='", "True"],
]


@pytest.fixture(scope="module")
def awkward_vocabulary(tmp_path_factory):
    """Every byte, and tokens that cross the borders of strings, escapes and characters."""
    rng = random.Random(0)
    tokens = {bytes([byte]): None for byte in range(256)}
    while len(tokens) < 1200:
        token = "".join(rng.choices(PIECES, k=rng.randint(1, 4))).encode()
        tokens[token[rng.random() < 0.1 : len(token) - (rng.random() < 0.1)] or b"a"] = None

    unprintable = [b for b in range(256) if b <= 32 or 127 <= b <= 160 or b == 173]
    letters = {byte: 256 + i for i, byte in enumerate(unprintable)}
    spelt = [token.decode("latin-1").translate(letters) for token in tokens]
    metadata = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": [*spelt, "<|end|>", "<tool_call>", "ab"],
        "tokenizer.ggml.token_type": [1] * len(spelt) + [3, 4, 4],
        "tokenizer.ggml.merges": ["a b"],
    }
    return write_gguf(tmp_path_factory.mktemp("vocabulary") / "awkward.gguf", metadata)


@pytest.fixture(scope="module")
def run(driver, awkward_vocabulary):
    def run_jobs(jobs, vocabulary=awkward_vocabulary):
        done = subprocess.run(
            [driver("grammar"), vocabulary],
            input=json.dumps(jobs).encode(),
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return json.loads(done.stdout)

    return run_jobs


def accepted(run, job, texts):
    [result] = run([job | {"texts": texts}])
    assert "error" not in result, result
    return [
        t for t, verdict in zip(texts, result["verdicts"], strict=True) if verdict == "complete"
    ]


def strictly(schema, **more):
    return {"schema": schema, "strict": True, **more}


# ---- Schemas ----


def check_walks(results, n_walks):
    for (name, schema), result in zip(SCHEMAS.items(), results, strict=True):
        assert len(result.get("walks", [])) == n_walks, (name, result)
        assert len(set(result["walks"])) > 1, name
        for document in result["walks"]:
            validate(parse(document), schema)


def test_random_walks_through_exact_masks_fit_their_schemas(run):
    check_walks(run([strictly(s, walks=20, checks=100) for s in SCHEMAS.values()]), 20)


@pytest.mark.long
def test_many_more_walks_do(run):
    check_walks(run([strictly(s, walks=150, checks=1000) for s in SCHEMAS.values()]), 150)


@pytest.mark.long
def test_they_do_with_qwens_vocabulary(run, llama_cpp_source):
    jobs = [strictly(s, walks=3, checks=15) for s in SCHEMAS.values()]
    check_walks(run(jobs, llama_cpp_source / "models" / "ggml-vocab-qwen2.gguf"), 3)


@pytest.mark.parametrize("name", CASES)
def test_documents_that_fit_are_accepted_in_every_usual_layout(run, name):
    schema, documents = CASES[name]
    layouts = [
        {},
        {"separators": (",", ":"), "ensure_ascii": False},
        {"indent": 4},
        {"indent": "\t"},
    ]
    for document in documents:
        validate(document, schema)
    texts = [json.dumps(document, **layout) for document in documents for layout in layouts]

    assert accepted(run, strictly(schema), texts) == texts


def test_what_is_not_json_or_would_never_end_is_refused(run):
    texts = ["01", "1.", "-", "+1", "1e", "1e999", "9" * 21, "0." + "1" * 21, "NaN", "[1,]", "{,}"]
    texts += ['"\n"', r'"\x"', r'"\ud83d"', r'"\ude00"', r'"\ud83d\u0041"', r'"\u12"', "1 ", "[]]"]
    texts += ["[" + " " * 2 + "1]", "[\n\n1]", " " * 4 + "1"]

    assert accepted(run, strictly({}), texts) == []


def test_indentation_is_bounded_by_depth(run):
    def nested(depth, indent):
        return "[" * depth + "\n" + " " * indent + "1" + "]" * depth

    good = [nested(1, 4), nested(3, 12), nested(20, 64)]
    bad = [nested(1, 5), nested(3, 13), nested(20, 65)]

    assert accepted(run, strictly({}), good + bad) == good


def test_numbers_are_accepted_exactly_within_their_bounds(run):
    bounds = [-100, -10, -9.5, -1, -0.25, 0, 0.1, 0.15, 1, 9, 10, 10.05, 99, 101]
    wholes = ["0", "1", "2", "9", "10", "11", "98", "99", "100", "101", "102", "1000"]
    fractions = ["", ".0", ".05", ".050", ".051", ".1", ".149", ".15", ".25", ".3", ".5", ".99"]
    texts = ["".join(parts) for parts in itertools.product(["", "-"], wholes, fractions)]
    rng = random.Random(0)
    cases = [
        (low, high, rng.random() < 0.5, rng.random() < 0.5, rng.choice(["integer", "number"]))
        for low, high in itertools.combinations(bounds, 2)
        if high - low > 1
    ]
    schemas = [
        {
            "type": kind,
            "exclusiveMinimum" if open_low else "minimum": low,
            "exclusiveMaximum" if open_high else "maximum": high,
        }
        for low, high, open_low, open_high, kind in cases
    ]

    results = run([strictly(schema, texts=texts) for schema in schemas])

    for (low, high, open_low, open_high, kind), result in zip(cases, results, strict=True):
        for number, verdict in zip(texts, result["verdicts"], strict=True):
            x = float(number)
            fits = (x > low if open_low else x >= low) and (x < high if open_high else x <= high)
            fits &= (kind == "number" or "." not in number) and not (low >= 0 and number[0] == "-")
            assert (verdict == "complete") == fits or (x == 0 and number[0] == "-"), (low, high, x)


def random_pattern(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(
            ["a", "b", "1", ".", "[ab]", "[^a]", r"\d", r"\W", r"[\d-]", "(^)", "($)"]
        )
    a, b = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    count = rng.choice(["*", "+?", "?", "{2}", "{0,2}", "{2,}"])
    return rng.choice([a + b, a + b, f"({a}|{b})", f"(?:{a}){count}", f"^{a}$"])


def test_patterns_with_lengths_agree_with_re_and_have_no_dead_ends(run):
    rng = random.Random(0)
    words = ["".join(w) for n in range(5) for w in itertools.product("ab1-", repeat=n)]
    patterns = ["^[ab]{2}$", "^a+$", r"^\d{0,3}$", "^[^a]{4,}$", "^b?$"]
    patterns += [random_pattern(rng) for _ in range(100)]
    cases = [(pattern, rng.randint(0, 3), rng.randint(3, 4)) for pattern in patterns]
    texts = [f'"{word}"' for word in words] + [f'"{word}' for word in words]

    results = run(
        [strictly(text(pattern=p, minLength=lo, maxLength=hi), texts=texts) for p, lo, hi in cases]
    )

    for (pattern, low, high), result in zip(cases, results, strict=True):
        fitting = {w for w in words if low <= len(w) <= high and re.search(pattern, w)}
        starts = {w[:n] for w in fitting for n in range(len(w) + 1)}
        expected = ["complete" if w in fitting else "refused" for w in words]
        expected += ["prefix" if w in starts else "refused" for w in words]
        assert result["verdicts"] == expected if fitting else "no value" in result["error"], pattern


def test_a_pattern_knows_unicode_categories_and_escapes(run):
    schema = text(pattern=r"^\p{Lu}\P{L}[\p{L}\x2d]\u00e9\ud83d\ude00\u{1F601}\s{}$")
    good = ['"É1漢é😀😁\u3000{}"', '"A -é😀😁 {}"']

    assert accepted(run, strictly(schema), [*good, '"é1漢é😀😁 {}"', '"Aa-é😀😁 {}"']) == good


def test_only_a_free_string_may_escape_printable_ascii(run):
    texts = [r'"\u0041"', r'"\u000a"', r'"\u00e9"', r'"\""']

    assert accepted(run, strictly(STRING), texts) == texts
    assert accepted(run, strictly(text(pattern="^[^x]$")), texts) == texts[1:]


def test_dates_know_the_calendar(run):
    days = ["2023-02-28", "2023-02-29", "1900-02-29", "2400-02-29", "2024-04-31", "0000-01-01"]

    found = accepted(run, strictly(text(format="date")), [f'"{day}"' for day in days])

    assert found == ['"2023-02-28"', '"2400-02-29"']


def test_large_counts_are_kept_to_the_last(run):
    for schema, make in [
        (text(minLength=65535, maxLength=65536), lambda n: "a" * n),
        (text(pattern="^(ab)*a?$", minLength=65535, maxLength=65536), lambda n: ("ab" * n)[:n]),
        (text(pattern="^.{65535,65536}$"), lambda n: "a" * n),
        (array(NULL, minItems=65535, maxItems=65536), lambda n: [None] * n),
    ]:
        [result] = run([strictly(schema, texts=[json.dumps(make(65534 + i)) for i in range(4)])])
        assert result["verdicts"] == ["refused", "complete", "complete", "refused"]


def test_ambiguity_does_not_multiply_with_depth(run):
    document = '{"of":' * 500 + "true" + ',"op":"neg"}' * 500

    assert accepted(run, strictly(SCHEMAS["ambiguous recursion"]), [document]) == [document]


# ---- Refusals ----

UNENFORCEABLE = [
    ("pattern", text(pattern="^(?=.*a)b")),
    ("pattern", text(pattern=r"(a)\1")),
    ("pattern", text(pattern="[a")),
    ("pattern", text(pattern="(" * 100 + ")" * 100)),
    ("pattern", text(pattern="a[ab]{30}$")),
    ("pattern", text(pattern="(((){9999}){9999}){9999}")),
    ("format", text(format="colour")),
    ("not", text(**{"not": {"const": "a"}})),
    ("if", {"if": STRING, "then": {"minLength": 1}}),
    ("uniqueItems", array(INTEGER, uniqueItems=True)),
    ("contains", array(INTEGER, contains={"const": 1})),
    ("oneOf", {"oneOf": [INTEGER, NUMBER]}),
    ("oneOf", {"oneOf": [{"const": 1}, {"enum": [2, 1.0]}]}),
    ("oneOf", {"oneOf": [{"type": "object", "properties": {"k": {"const": k}}} for k in "ab"]}),
    ("multipleOf", {**NUMBER, "multipleOf": 0.01}),
    ("patternProperties", {"patternProperties": {"^a": NULL}, "additionalProperties": False}),
    ("minProperties", {"type": "object", "minProperties": 2}),
    ("minLength", text(minLength="3")),
    ("type", {"type": "str"}),
    ("const", {"const": 2**64 - 1}),
    ("$ref", ref("missing")),
    ("$ref", {"$ref": "other.json"}),
    ("$ref", {"$ref": "#/properties/x"}),
]

UNSATISFIABLE = [
    ("minimum", {**INTEGER, "minimum": 1.2, "maximum": 1.8}),
    ("minLength", text(minLength=3, maxLength=2)),
    ("minLength", text(pattern="^(ab)+$", minLength=3, maxLength=3)),
    ("pattern", text(pattern="a^")),
    ("minItems", array(NULL, minItems=3, maxItems=2)),
    ("enum", text(enum=[1, 2])),
    ("enum", {"enum": []}),
    ("type", {"allOf": [STRING, NULL]}),
    ("false", False),
    ("required", record(x={"$ref": "#/properties/x"})),
]


def test_strict_names_the_keyword_and_its_path_and_otherwise_it_is_ignored(run):
    cases = UNENFORCEABLE + UNSATISFIABLE
    schemas = [record(x=schema, y=BOOLEAN) for _, schema in cases]

    refusals = run([strictly(schema) for schema in schemas])
    results = run([{"schema": schema, "walks": 2} for schema in schemas])

    for (keyword, schema), refusal, result in zip(cases, refusals, results, strict=True):
        assert f'"{keyword}" at #/properties/x' in refusal.get("error", ""), (schema, refusal)
        assert refusal["field"] == "json_schema"
        assert len(result.get("walks", [])) == 2, (schema, result)
        for document in result["walks"]:
            validate(parse(document), record(x={}, y=BOOLEAN))


def test_a_path_starts_anew_at_a_reference(run):
    schema = {"$defs": {"a": {"anyOf": [NULL, array({"not": NULL})]}}, **record(x=ref("a"))}

    assert '"not" at #/$defs/a/anyOf/1/items ' in run([strictly(schema)])[0]["error"]


def too_much():
    """Each message, and a schema that must give it."""
    chain = {str(i): ref(i + 1) for i in range(200)} | {"200": NULL}
    pairs = [{"anyOf": [{"minimum": i}, {"minimum": -i}]} for i in range(30)]
    optional = {"properties": {f"k{i}": NULL for i in range(1000)}}
    huge = {"$defs": {"e": {"enum": [f"{i:020}" for i in range(5000)]}}}
    return {
        "more than 64 schemas": {"$defs": chain, **ref(0)},
        "more than 1024 alternatives": {"allOf": pairs},
        "more than 4096 members": record(**{f"k{i}": True for i in range(5000)}),
        "too ambiguous": {"anyOf": [optional] * 20},
        "too large or too complex": huge | record(**{f"k{i}": ref("e") for i in range(4000)}),
    }


def test_limits_give_clear_errors_but_never_block_a_tool(run):
    cases = too_much()

    refusals = run([{"schema": schema} for schema in cases.values()])
    [result] = run([calls(HERMES, [tool("f", cases["too ambiguous"])], walks=1)])

    for message, refusal in zip(cases, refusals, strict=True):
        assert message in refusal.get("error", ""), refusal
    assert read_calls(HERMES, result["walks"][0], {})[0][0] == "f"


def test_alternatives_that_would_make_masks_slow_are_refused_unless_a_tag_parts_them(run):
    unions = [
        [text(pattern=f"^[^{c}]*$") for c in "abcdefg"],
        [text(maxLength=i + 1) for i in range(129)],
        [array(NULL, maxItems=i) for i in range(513)],
    ]
    tagged = [[record(kind={"const": f"k{i}"}, x=s) for i, s in enumerate(u)] for u in unions]
    same_tag = [[record(kind={"const": "k"}, x=s) for s in u * 2] for u in unions[:2]]

    refusals = run([strictly({"anyOf": u}) for u in unions + same_tag])
    results = run([strictly({"anyOf": u}) for u in [u[1:] for u in unions] + tagged])

    assert ["too ambiguous" in r.get("error", "") for r in refusals] == [True] * 5
    assert [r.get("error") for r in results] == [None] * 6


def test_a_union_of_hundreds_of_tagged_objects_is_within_the_limits(run):
    schema = {"oneOf": [record(kind={"const": f"k{i}"}, text=STRING) for i in range(300)]}
    document = '{"kind": "k299", "text": ""}'

    assert accepted(run, strictly(schema), [document, document.replace("2", "3")]) == [document]


def test_a_deep_schema_needs_no_deep_recursion(run):
    definitions = {str(i): array(ref(i + 1), minItems=1) for i in range(5000)} | {"5000": NULL}
    document = "[" * 5000 + "null" + "]" * 5000

    assert accepted(run, strictly({"$defs": definitions, **ref(0)}), [document]) == [document]


# ---- Tools ----


def tool(name, parameters=None):
    function = {"name": name} | ({} if parameters is None else {"parameters": parameters})
    return {"type": "function", "function": function}


def calls(tool_format, tools, **more):
    return {"tools": tools, "tool_format": tool_format, **more}


PARAMETERS = {
    "write": record(path=text(pattern="^/[a-z/]+$"), content=STRING, mode=text(enum=["w", "a\nb"])),
    "weather": {
        "type": "object",
        "$defs": {"spot": record(lat={**NUMBER, "minimum": -90, "maximum": 90})},
        "properties": {"at": ref("spot"), "days": array(INTEGER, maxItems=2), "brief": BOOLEAN},
        "required": ["days"],
    },
    "note": record(title=text(minLength=2, maxLength=20), tags=text(pattern="<.*>")),
    "set": {"properties": {"a": NULL}, "additionalProperties": {**INTEGER, "maximum": 2**64 - 1}},
    "now": None,
}
TOOLS = [tool(name, parameters) for name, parameters in PARAMETERS.items()]


def read_xml_call(rest, parameters):
    name, rest = re.fullmatch(r"<tool_call>\n<function=(\w+)>\n(.*)", rest, re.S).groups()
    arguments = {}
    while found := re.match(r"<parameter=([\w.-]+)>(\n.*?)\n</parameter>\n", rest, re.S):
        key, value, rest = found[1], found[2][1:], rest[found.end() :]
        assert "\n</parameter>" not in found[2]
        is_string = parameters[name]["properties"].get(key, {}).get("type") == "string"
        arguments[key] = value if is_string else parse(value.lower() if value.istitle() else value)
    assert rest.startswith("</function>\n</tool_call>")
    return name, arguments, rest.removeprefix("</function>\n</tool_call>")


def read_json_call(rest, before, key, after):
    assert rest.startswith(before)
    call, end = json.JSONDecoder().raw_decode(rest, len(before))
    assert list(call) == ["name", key] and rest.startswith(after, end)
    return call["name"], call[key], rest[end + len(after) :]


def between(before, reply, after):
    assert reply.startswith(before) and reply.endswith(after)
    return reply[len(before) : -len(after)]


def read_calls(tool_format, reply, parameters):
    reply = reply.lstrip().removesuffix("\n")
    if tool_format == PYTHON:
        # Python knows no "\/", which JSON has between double quotes, and only some keywords.
        tokens = r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|(?P<key>[\w.-]+)="""
        keys = {}

        def mend(found):
            if found["key"]:
                return keys.setdefault(found["key"], f"k{len(keys)}") + "="
            return ascii(json.loads(found[0])) if found[0][0] == '"' else found[0]

        made = parse_calls(re.sub(tokens, mend, between(OPEN, reply, CLOSE)))
        names = {short: key for key, short in keys.items()}
        return [[name, {names[k]: v for k, v in arguments.items()}] for name, arguments in made]
    if tool_format == NEMOTRON:
        made = json.loads(between("<TOOLCALL>", reply, "</TOOLCALL>"))
        return [[call["name"], call["arguments"]] for call in made]
    found, rest = [], "\n" + reply
    while rest:
        assert rest[0] == "\n"
        if tool_format == XML:
            *call, rest = read_xml_call(rest[1:], parameters)
        elif tool_format == HERMES:
            *call, rest = read_json_call(rest[1:], "<tool_call>\n", "arguments", "\n</tool_call>")
        else:
            *call, rest = read_json_call(rest[1:], "", "parameters", "")
        found.append(call)
    return found


@pytest.mark.parametrize("tool_format", [XML, HERMES, LLAMA3, NEMOTRON, PYTHON])
def test_random_calls_name_a_tool_and_fit_its_schema(run, tool_format):
    results = run(
        [
            calls(tool_format, TOOLS, parallel_calls=True, walks=40, checks=1000),
            calls(tool_format, TOOLS, walks=10),
            calls(tool_format, TOOLS, parallel_calls=True, tool_name="note", walks=10),
        ]
    )

    many, single, named = (
        [read_calls(tool_format, reply, PARAMETERS) for reply in r["walks"]] for r in results
    )
    for name, arguments in itertools.chain(*many, *single, *named):
        validate(arguments, PARAMETERS[name] or record())
    assert {name for reply in many for name, _ in reply} == set(PARAMETERS)
    assert min(map(len, many)) == 1 < max(map(len, many))
    assert {len(reply) for reply in single + named} == {1}
    assert {name for [(name, _)] in named} == {"note"}


def xml_call(name, **arguments):
    body = "".join(f"<parameter={k}>\n{value}\n</parameter>\n" for k, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def test_a_raw_value_holds_anything_but_a_line_that_starts_with_its_end(run):
    def write(content):
        return xml_call("write", path="/a", content=content, mode="w")

    good = [write(c) for c in ["", "\n", '  "a"\\ </parameter>\n', "\n</parameter\n</tool_call>"]]
    good += [xml_call("weather", days="[1, 2]", brief=word) for word in ("true", "False")]
    bad = [write("a\n</parameter>b"), write("</parameter>"), xml_call("weather"), xml_call("x")]

    assert accepted(run, calls(XML, TOOLS), good + bad) == good


def test_python_s_values_may_be_written_as_its_repr_or_as_json(run):
    made = {"at": {"lat": 1.5}, "days": [1], "brief": True}
    keywords = [", ".join(f"{k}={f(v)}" for k, v in made.items()) for f in (repr, json.dumps)]
    good = [f"[weather({text})]" for text in keywords]
    good += [f"[now(), write(path='/a',content={c!r}, mode='a\\nb')]" for c in ["", "'", "'\"\\"]]
    bad = ["[]", "[now(a=1)]", "[weather()]", "[weather([1])]", "[weather(days=[1], brief=1)]"]
    bad += [f"[write(path='/a', content={c}, mode='w')]" for c in ["'a'b'", "'\\/'", "'a\""]]
    job = calls(PYTHON, TOOLS, parallel_calls=True)

    found = accepted(run, job, [OPEN + text + CLOSE for text in good + bad])

    assert found == [OPEN + text + CLOSE for text in good]


def test_an_answer_beside_python_s_calls_is_json(run):
    job = calls(PYTHON, TOOLS) | strictly(array({}))

    assert accepted(run, job, ['["a", true]', "['a']", "[True]"]) == ['["a", true]']


def test_a_key_that_cannot_be_a_keyword_is_left_out_unless_the_tool_is_strict(run):
    loose = tool("f", record(**{"a=b": NULL, "-c": NULL}))
    good = f"{OPEN}[f(-c=None)]{CLOSE}"

    [refusal] = run([calls(PYTHON, [{"function": loose["function"] | {"strict": True}}])])

    assert accepted(run, calls(PYTHON, [loose]), [good]) == [good]
    assert '"a=b" cannot be a keyword' in refusal["error"]


def test_a_count_of_parameters_and_one_of_items_do_not_mix(run):
    lists = {"additionalProperties": array(INTEGER, minItems=3), "minProperties": 1}
    good = [xml_call("f", a="[1, 2, 3]"), xml_call("f", a="[1, 2, 3]", b="[4, 5, 6]")]
    bad = [xml_call("f"), xml_call("f", a="[1, 2]")]

    assert accepted(run, calls(XML, [tool("f", lists)]), good + bad) == good


def test_only_a_strict_tool_is_refused_for_a_keyword(run):
    cases = {
        '"not" at #/properties/x': record(x={"not": NULL}),
        '"enum"': record(x={"enum": ["</parameter>"]}),
        '"propertyNames"': {"propertyNames": {"maxLength": 1}, "additionalProperties": True},
        "too ambiguous": too_much()["too ambiguous"],
    }
    tools = [tool("f", schema) for schema in cases.values()]
    strict = [{"function": t["function"] | {"strict": True}} for t in tools]

    results = run([calls(XML, [t]) for t in tools])
    refusals = run([calls(XML, [tool("e"), t]) for t in strict])

    for message, result, refusal in zip(cases, results, refusals, strict=True):
        assert "error" not in result and refusal["field"] == "tools"
        assert 'the strict tool "f"' in refusal["error"] and message in refusal["error"]


def test_with_a_schema_too_the_reply_is_an_answer_or_calls(run):
    job = calls(XML, TOOLS) | strictly(record(a=NULL))
    good = ['{"a": null}', "\n\n" + xml_call("now")]

    assert accepted(run, job, [*good, good[0] + good[1], "{}", "Hello"]) == good


def test_eighty_large_tools_compile_whatever_they_hold(run):
    def parameters(i):
        return record(
            **{f"text{j}": text(maxLength=65536 - i, description="x" * 300) for j in range(5)},
            secret=text(pattern="^(?=.*a).{8,}$"),
            size={**INTEGER, "minimum": i, "maximum": 2**64 - 1},
            when=text(format="date-time"),
        )

    all_parameters = {f"tool{i}": parameters(i) for i in range(80)}
    tools = [tool(name, schema) for name, schema in all_parameters.items()]
    assert len(json.dumps(tools)) > 150_000

    [result] = run([calls(XML, [*tools, tool("bare")], walks=5)])

    for reply in result["walks"]:
        [(name, arguments)] = read_calls(XML, reply, all_parameters)
        validate(arguments | {"secret": "a" * 8}, all_parameters.get(name, {}))


def test_tools_that_cannot_be_called_are_refused(run):
    results = run([calls(XML, TOOLS, tool_name="other"), calls(XML, []), calls(0, TOOLS)])

    assert [result["field"] for result in results] == ["tool_name", "tools", "tools"]
