"""Varied JSON schemas, each with documents that fit it, and a validator that pawl did not write."""

import json

import jsonschema

STRING, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
BOOLEAN, NULL = {"type": "boolean"}, {"type": "null"}


def record(**properties):
    """An object as OpenAI's strict mode wants it."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def array(items, **more):
    return {"type": "array", "items": items, **more}


def text(**more):
    return {"type": "string", **more}


def formats(*names):
    return record(**{name: text(format=name) for name in names})


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


# name: (schema, documents)
CASES = {
    "any object": ({"type": "object"}, [{}, {"a": [1, -2.5e-7, None, {"": True}], "é": '"\n😀'}]),
    "anything": ({}, [None, 0, "x", [[], {}], -0.5]),
    "person": (
        record(name=text(title="Name"), age=INTEGER, height=NUMBER, alive=BOOLEAN),
        [{"name": "Zoë \\ \t", "age": -31, "height": 1.8, "alive": True}],
    ),
    "optional properties": (
        {
            "properties": {"a": INTEGER, "ab": BOOLEAN, 'q"': NULL, "d": INTEGER, "never": False},
            "required": ['q"'],
        },
        [{'q"': None}, {"ab": False, 'q"': None, "d": 4}, {"a": 1, "ab": True, 'q"': None}],
    ),
    "additional properties": (
        {"type": "object", "properties": {"a": NULL, "": NULL}, "additionalProperties": INTEGER},
        [{}, {"a": None, "ab": 1, "b": 2}, {"é": 0}],
    ),
    "map": (
        {
            "type": "object",
            "propertyNames": {"pattern": "^[a-z]{2}$"},
            "additionalProperties": BOOLEAN,
            "minProperties": 1,
            "maxProperties": 3,
        },
        [{"en": True}, {"en": True, "fr": False, "no": True}],
    ),
    "bounded list": (array(INTEGER, minItems=2, maxItems=5), [[1, 2], [1, 2, 3, 4, 5]]),
    "tuple": (
        {"type": "array", "prefixItems": [BOOLEAN, text(maxLength=3), NULL], "items": False},
        [[], [True], [False, "abc", None]],
    ),
    "tuple and more": (
        array(NULL, prefixItems=[INTEGER], minItems=3, maxItems=4),
        [[7, None, None], [7, None, None, None]],
    ),
    "enum": (
        {"enum": ["red", "reddish", "", 'a"b', 1, 12, 1.5, None, True, [1, "x"], {"k": {"j": []}}]},
        ["red", "reddish", "", 'a"b', 1, 12, 1.5, None, True, [1, "x"], {"k": {"j": []}}],
    ),
    "filtered enum": (
        record(
            word=text(enum=["a", "bb", "ccc", 4, "dd"], minLength=2, pattern="[bc]"),
            n={"enum": [1, 2, 2.5, 30], "type": "integer", "exclusiveMinimum": 1, "maximum": 9},
            version={"const": "v1"},
        ),
        [{"word": "bb", "n": 2, "version": "v1"}],
    ),
    "nullable": (
        record(a={"anyOf": [text(maxLength=5), NULL]}, b={"type": ["integer", "boolean", "null"]}),
        [{"a": None, "b": 3}, {"a": "five!", "b": None}],
    ),
    "tagged union": (
        {
            "$defs": {
                "cat": record(kind={"const": "cat"}, lives={**INTEGER, "minimum": 1, "maximum": 9}),
                "dog": record(kind={"enum": ["dog", "wolf"]}, good=BOOLEAN),
            },
            "oneOf": [ref("cat"), ref("dog"), NULL],
        },
        [{"kind": "cat", "lives": 9}, {"kind": "wolf", "good": True}, None],
    ),
    "one of two keys": (
        {
            "type": "object",
            "properties": {"a": BOOLEAN, "b": BOOLEAN},
            "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        [{"a": True}, {"b": True}, {"a": True, "b": False}],
    ),
    "tree": (
        record(id={**INTEGER, "minimum": 0, "maximum": 99}, kids=array({"$ref": "#"}, maxItems=2)),
        [{"id": 1, "kids": [{"id": 2, "kids": []}, {"id": 3, "kids": [{"id": 4, "kids": []}]}]}],
    ),
    "ambiguous recursion": (
        {
            "definitions": {
                "a/b": {
                    "anyOf": [
                        record(of={"$ref": "#/definitions/a~1b"}, op={"const": "neg"}),
                        record(of={"$ref": "#/definitions/a~1b"}, op={"const": "abs"}, n=NULL),
                        BOOLEAN,
                    ]
                }
            },
            "$ref": "#/definitions/a~1b",
        },
        [{"of": {"of": {"of": True, "op": "neg"}, "op": "abs", "n": None}, "op": "neg"}],
    ),
    "allOf": (
        {
            "$defs": {"base": {"properties": {"n": {"minimum": -5}}, "required": ["n"]}},
            "allOf": [
                ref("base"),
                {
                    "type": "object",
                    "properties": {
                        "n": {**INTEGER, "maximum": 5},
                        "s": {
                            "allOf": [{"pattern": "^[a-c]*$"}, {"pattern": "ab"}, {"maxLength": 4}]
                        },
                    },
                },
            ],
        },
        [{"n": -5}, {"n": 5, "s": "cabc"}],
    ),
    "lengths": (
        record(a=text(minLength=3, maxLength=3), b=text(maxLength=0), c=text(minLength=40)),
        [{"a": "é😀\n", "b": "", "c": "x" * 40}],
    ),
    "long string": (text(minLength=1, maxLength=65536), ["x", "é" * 3000]),
    "integer bounds": (
        record(
            a={**INTEGER, "minimum": -17, "maximum": 120},
            b={**INTEGER, "minimum": 29999999990, "maximum": 3e10},
            c={**INTEGER, "minimum": 2**64 - 10**5, "maximum": 2**64 - 1},
            d={**INTEGER, "exclusiveMaximum": -(2**63) + 2},
            e={**INTEGER, "multipleOf": 15, "exclusiveMinimum": 0, "maximum": 1000},
        ),
        [{"a": -17, "b": 3 * 10**10, "c": 2**64 - 10**4, "d": -(2**63) + 1, "e": 990}],
    ),
    "number bounds": (
        record(
            a={**NUMBER, "minimum": 0, "maximum": 1},
            b={**NUMBER, "exclusiveMinimum": 0},
            c={**NUMBER, "exclusiveMinimum": -2.5, "exclusiveMaximum": -2.499},
            d={**NUMBER, "minimum": 1.5e-7, "maximum": 2e-4},
        ),
        [{"a": 1.0, "b": 1e-9, "c": -2.4995, "d": 2e-4}],
    ),
    "dates": (
        formats("date-time", "date", "time", "duration"),
        [
            {
                "date-time": "2024-02-29T23:59:59.123+05:30",
                "date": "2000-02-29",
                "time": "00:00:00Z",
                "duration": "P1Y2M3DT4H5M6S",
            }
        ],
    ),
    "addresses": (
        formats("ipv4", "ipv6", "uuid"),
        [
            {"ipv4": "192.0.2.255", "ipv6": six, "uuid": "123e4567-e89b-12d3-A456-426614174000"}
            for six in ("::", "2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8", "fe80::")
        ],
    ),
    "names": (
        formats("email", "hostname", "uri"),
        [
            {"email": "a.b+c@mail.example", "hostname": "a-1.b.example", "uri": uri}
            for uri in ("https://u@a.example:80/x%20y?q=1&r#top", "urn:isbn:1", "file:///etc")
        ],
    ),
    "patterns": (
        record(
            code=text(pattern=r"^[A-Z]{2,3}-\d{4}(?:/(x|y+))?$"),
            inside=text(pattern=r"a.c", maxLength=5),
            pairs=text(pattern=r"^(ab)+$", minLength=3, maxLength=7),
            marks=text(pattern=r'^[é-ü😀-😅"\\\n]{1,4}$'),
            words=text(pattern=r"^[^,]*$", minLength=2, maxLength=50),
        ),
        [
            {
                "code": "AB-0123/yy",
                "inside": "xxa-c",
                "pairs": "ababab",
                "marks": '"é😅\n',
                "words": "a b",
            }
        ],
    ),
}

SCHEMAS = {name: schema for name, (schema, _) in CASES.items()}

_CHECKER = jsonschema.Draft202012Validator.FORMAT_CHECKER
_FORMATS = {
    "date-time",
    "date",
    "time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
    "uri",
}
assert set(_CHECKER.checkers) >= _FORMATS, "jsonschema passes a format whose package is missing"


def parse(document):
    """Stricter than json.loads: no infinite number, and no lone surrogate."""
    value = json.loads(document)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    return value


def validate(value, schema):
    jsonschema.Draft202012Validator(schema, format_checker=_CHECKER).validate(value)
