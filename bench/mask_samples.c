/* mask_samples.c: the grammars and replies that bench_masks times. */
#include "bench/masks.h"

#define JSON(...) #__VA_ARGS__

/* clang-format off */
const struct mask_sample bench_mask_samples[BENCH_N_MASK_SAMPLES] = {
    {"any_object", .schema = JSON({"type": "object"}),
     .reply = "{\n  \"title\": \"Ratchets and their pawls\",\n  \"year\": 1987,\n"
              "  \"in_print\": false,\n  \"price\": 24.95,\n"
              "  \"topics\": [\"mechanisms\", \"clockwork\", \"棘轮\"],\n"
              "  \"publisher\": {\n    \"name\": \"Example Press\",\n    \"city\": null\n  },\n"
              "  \"summary\": \"A short account of how a toothed wheel and a sprung finger let a"
              " shaft turn one way only, from the \\\"click\\\" of a watch to the winch.\"\n}"},

    {"reasoning",
     .schema = JSON({"type": "object", "additionalProperties": false, "required": ["steps", "answer"],
         "$defs": {"step": {"type": "object", "required": ["explanation", "output"],
             "properties": {"explanation": {"type": "string"}, "output": {"type": "string"}}}},
         "properties": {"steps": {"type": "array", "items": {"$ref": "#/$defs/step"}},
             "answer": {"anyOf": [{"type": "number"}, {"type": "null"}]}}}),
     .reply = JSON({"steps": [
         {"explanation": "Take 7 from both sides, so that only the term in x is left on the left.",
          "output": "8x = -30"},
         {"explanation": "Divide both sides by 8.\nThe fraction is not yet in its lowest terms.",
          "output": "x = -30 / 8"},
         {"explanation": "Both numbers are even, so halve them, and write the result as a decimal.",
          "output": "x = -15 / 4 = -3.75"}], "answer": -3.75})},

    {"bounds",
     .schema = JSON({"type": "array", "minItems": 1, "maxItems": 10, "items": {"type": "object",
         "required": ["headline", "mood", "stars", "confidence"], "properties": {
             "headline": {"type": "string", "minLength": 10, "maxLength": 80},
             "detail": {"type": "string", "maxLength": 65536},
             "mood": {"enum": ["positive", "neutral", "negative", "mixed"]},
             "stars": {"type": "integer", "minimum": 1, "maximum": 5},
             "confidence": {"type": "number", "minimum": 0, "maximum": 1}}}}),
     .reply = JSON([
         {"headline": "The kettle boils quickly and pours without a drip", "detail":
          "After three months of daily use there is no scale, and the lid still shuts firmly.",
          "mood": "positive", "stars": 5, "confidence": 0.94},
         {"headline": "Handsome, but far louder than the old one it replaced in our small kitchen",
          "mood": "mixed", "stars": 3, "confidence": 0.71}])},

    {"formats",
     .schema = JSON({"type": "object", "required": ["id", "sent", "from", "link", "host", "address"],
         "properties": {"id": {"format": "uuid"}, "sent": {"format": "date-time"},
             "from": {"format": "email"}, "link": {"format": "uri"},
             "host": {"format": "hostname"}, "address": {"format": "ipv4"}}}),
     .reply = JSON({"id": "3f2b8c1e-9a47-4d05-b6e3-71c0d8a95f24", "sent": "2025-03-14T09:26:53Z",
         "from": "billing.team@mail.example.com",
         "link": "https://www.example.com/invoices/2025/march?format=pdf&lang=en",
         "host": "relay-04.eu-west.example.net", "address": "192.0.2.146"})},

    {"patterns",
     .schema = JSON({"type": "object", "required": ["sku", "slug", "label", "phone", "note"],
         "properties": {"sku": {"pattern": "^[A-Z]{3}-\\d{4}$"},
             "slug": {"pattern": "^[a-z0-9]+(-[a-z0-9]+)*$", "maxLength": 64},
             "label": {"pattern": "^[A-Za-z ,.'-]{1,100}$"},
             "phone": {"pattern": "^\\+?[0-9 ()-]{7,20}$"}, "note": {"pattern": "^[^<>]*$"}}}),
     .reply = JSON({"sku": "KTL-2041", "slug": "steel-kettle-with-filter",
         "label": "Brushed steel kettle, with a washable filter", "phone": "+1 (555) 010-0199",
         "note": "Ships in two working days. The filter can be ordered apart, in packs of three."})},

    {"recursion",
     .schema = JSON({"anyOf": [{"type": "number"}, {"type": "string", "maxLength": 16},
         {"type": "object", "required": ["left", "right", "op"], "properties":
             {"left": {"$ref": "#"}, "right": {"$ref": "#"}, "op": {"enum": ["+", "-", "*"]}}},
         {"type": "object", "required": ["left", "call"], "properties":
             {"left": {"$ref": "#"}, "call": {"enum": ["sqrt", "log"]}}}]}),
     .reply = JSON({"left": {"left": {"left": {"left": "width", "right": "width", "op": "*"},
         "right": {"left": "height", "right": "height", "op": "*"}, "op": "+"}, "call": "sqrt"},
         "right": {"left": 2.5, "right": "margin", "op": "*"}, "op": "-"})},

    {"tool_calls",
     .tools = JSON([
         {"type": "function", "function": {"name": "write_file", "parameters": {"type": "object",
             "required": ["path", "content"],
             "properties": {"path": {"type": "string"}, "content": {"type": "string"}}}}},
         {"type": "function", "function": {"name": "run", "parameters": {"type": "object",
             "required": ["command"], "properties": {"command": {"type": "string"},
                 "timeout_s": {"type": "integer", "minimum": 1, "maximum": 600}}}}},
         {"type": "function", "function": {"name": "list_files"}}]),
     .reply = "<tool_call>\n<function=write_file>\n<parameter=path>\nsrc/median.py\n</parameter>\n"
              "<parameter=content>\ndef median(values: list[float]) -> float:\n"
              "    \"\"\"The middle value, or the mean of the two middle ones.\"\"\"\n"
              "    if len(values) < 1:\n        raise ValueError(\"no values\")\n"
              "    ordered = sorted(values)\n    half = len(ordered) // 2\n"
              "    return (ordered[half] + ordered[~half]) / 2\n\n</parameter>\n</function>\n"
              "</tool_call>\n<tool_call>\n<function=run>\n<parameter=command>\n"
              "python -m pytest -q tests/test_median.py\n</parameter>\n"
              "<parameter=timeout_s>\n120\n</parameter>\n</function>\n</tool_call>"},
};
/* clang-format on */
