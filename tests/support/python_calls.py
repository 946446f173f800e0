"""Lists of calls in Python's form, as Python itself reads them."""

import ast
import json
import warnings

OPEN, CLOSE = "<|tool_call_start|>", "<|tool_call_end|>"
JSON_WORDS = {"true": True, "false": False, "null": None}


class _Words(ast.NodeTransformer):
    def visit_Name(self, node):
        return ast.Constant(JSON_WORDS[node.id])


def _value(node):
    """By way of JSON, which has no tuples, and joins the halves of a surrogate pair."""
    return json.loads(json.dumps(ast.literal_eval(_Words().visit(node))))


def parse_calls(text):
    """[name, arguments] for each call of `[f(a=1), g()]`. Raises an error for any other text."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a backslash that stands for itself
        calls = ast.parse(text, mode="eval").body.elts
    if any(call.args or not all(k.arg for k in call.keywords) for call in calls):
        raise ValueError("an argument has no keyword")
    return [[call.func.id, {k.arg: _value(k.value) for k in call.keywords}] for call in calls]
