"""For the tokenizer's tests: its driver, vocabulary files in both formats, and texts to encode."""

import json
import random
import struct
import unicodedata

import gguf
import numpy as np
import safetensors.numpy

from command_line import call


class Tokenizer:
    """A model's tokenizer, as tests/drivers/tokenizer.c reads it."""

    def __init__(self, driver, model):
        self.command = [driver("tokenizer"), model]

    def run(self, command, texts=()):
        return json.loads(call(*self.command, command, stdin=json.dumps(texts).encode()).stdout)

    def refusal(self, command="encode", texts=()):
        return call(*self.command, command, stdin=json.dumps(texts).encode(), status=1).stderr

    def check(self, texts, expected, command="encode"):
        for text, ids, wanted in zip(texts, self.run(command, texts), expected, strict=True):
            same = ids == wanted  # pytest would take minutes to print how two long lists differ
            assert same, f"{text[:200]!a} gives {ids[:50]}, not {wanted[:50]}"


def library_ids(reference, texts, add_special=False):
    """What a `tokenizers.Tokenizer` gives."""
    return [e.ids for e in reference.encode_batch_fast(texts, add_special_tokens=add_special)]


def write_folder(folder, files):
    """A model folder with no real weights. A file's contents are text, or a value to be JSON."""
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file({"x": np.zeros(1, np.float32)}, folder / "model.safetensors")
    for name, value in ({"config.json": {}} | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def write_gguf(path, metadata):
    """A GGUF file with no tensors. A key whose value is None is left out."""
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def gguf_metadata(tokenizer_json, pre):
    """The keys that a GGUF file has for the same tokenizer."""
    model = tokenizer_json["model"]
    tokens = {i: (text, gguf.TokenType.NORMAL) for text, i in model["vocab"].items()}
    for added in tokenizer_json["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": [tokens[i][0] for i in range(len(tokens))],
        "tokenizer.ggml.token_type": [int(tokens[i][1]) for i in range(len(tokens))],
        "tokenizer.ggml.merges": [
            m if isinstance(m, str) else " ".join(m) for m in model["merges"]
        ],
    }


def gguf_array(data, key):
    """An array of strings, int32 or float32 in a GGUF file's bytes. GGUFReader takes seconds."""
    marker = struct.pack("<Q", len(key)) + key.encode()
    at = data.index(marker) + len(marker)
    _, item_type, count = struct.unpack_from("<IIQ", data, at)
    at += 16
    if item_type == gguf.GGUFValueType.INT32:
        return list(struct.unpack_from(f"<{count}i", data, at))
    if item_type == gguf.GGUFValueType.FLOAT32:
        return list(struct.unpack_from(f"<{count}f", data, at))
    strings = []
    for _ in range(count):
        start = at + 8
        at = start + int.from_bytes(data[at:start], "little")
        strings.append(data[start:at].decode())
    return strings


def llama_cpp_cases(path):
    """The texts and ids that llama.cpp keeps beside one of its vocabulary files."""
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(lines) > 40
    return texts[:-1], [[*map(int, line.split())] for line in lines]


PROSE = [
    "The ratchet's pawl doesn't slip; WE'LL see, they'VE said, I'M sure it'ſ so. 'tis 'Re 'd",
    "Überraschung: naïve façades, Straße, İstanbul'da ıslak, ǅep, ﬁne ﬆop, Ångström, Å Ω K",
    "Tiếng Việt có nhiều dấu: ậ, ỗ, ữ. Ελληνικά: ᾄδω, ΐ. Русский текст, ёж и йод.",
    "棘轮只能向前转。今日は、カタカナとひらがな、がぎぐ、パン！한국어 받침 값，漢字 豈",
    "مَرْحَبًا بِالْعَالَم ١٢٣، שָׁלוֹם עוֹלָם, नमस्ते दुनिया क़ ज़ १२३, தமிழ் கொ, বাংলা কো, สวัสดีน้ำ, བོད་སྐད",
    "3.14159 1,000,000 12345678901234567890 ½ ² Ⅻ ①② ０１２ 0x7fFF 1e-9 a1b22c333",
    "👩\u200d👩\u200d👧\u200d👦 🏳\ufe0f\u200d🌈 👍🏽🇳🇴 1\ufe0f\u20e3 ❤\ufe0f🦙🦙 🫠🫨 𝕏𝒶 𠀀",
    'int main(void) {\n\tif (x->y != 0 && *p++) {\r\n\t\treturn printf("%d\\n", a[i]);\n\t}\n}\n',
    "def f(x):\n    '''Doc.'''\n\n\n    return {k: v for k, v in x}  # <b>https://a.b/c?d=e</b>\n",
    "a  b   c \n d\n\n e \t\tf\x0b\x0cg\x1c\x1fh\x85i \xa0j \u180e k\u2003 \u2028l\u3000\u200b m  ",
    "\x00nul\x00 \x01\x04\x7f \ufeff\ufffd\uffff\U0010ffff \xad",
    "<|im_start|>user\nHi <|im_end|>\n<|endoftext|><|eot_id|> <|im_end <<|im_end|>\u0338",
    "q\u0307\u0323 a\u0315\u0300\u05ae\u0300b \u0301lone =\u0338 \u0344",
    "\u1100\u1161\u11a8 가\u11a7 가\u11a8",
]


def random_texts(pieces, count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(pieces, k=rng.randint(1, 30))) for _ in range(count)]


def sample_texts():
    """Prose as written and decomposed, and random mixes of its characters and of its words."""
    prose = PROSE + [unicodedata.normalize("NFD", text) for text in PROSE]
    whole = " ".join(prose)
    return [
        "",
        *prose,
        *random_texts(sorted(set(whole)), 500),
        *random_texts([*whole.split(" "), *" \n" * 100], 300),
        *random_texts([*" \n\r\t\xa0\u180e'sSlL1.a/\u0301"], 700),
    ]
