"""Single instructions against Python's and NumPy's arithmetic, on edge cases and random bits.

Each runs in every build of the driver, in whole warps and with some lanes idle."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from stand_in import module_text

DTYPES = {"u": "uint", "b": "uint", "s": "int", "f": "float"}
N = 1024
UNTOUCHED = 0x5A


def dtype_of(name: str) -> np.dtype:
    return np.dtype(DTYPES[name[0]] + name[1:])


def edge_cases(dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0, -0.0, 1, -2.5, 0.5, info.max, info.smallest_subnormal, -np.inf, np.nan]
        return np.array(values, dtype)
    top = 1 << (8 * dtype.itemsize - 1)
    values = [0, 1, 7, 31, 32, 64, top - 1, top, 2 * top - 1]
    return np.array(values, f"u{dtype.itemsize}").view(dtype)


def sources_for(types: list[str]) -> list[np.ndarray]:
    """All combinations of edge cases in the first three; then small numbers, then random bits."""
    random = np.random.default_rng(0)
    picks = np.array(list(itertools.product(range(9), repeat=min(len(types), 3))))
    sources = []
    for i, dtype in enumerate(map(dtype_of, types)):
        x = np.frombuffer(random.bytes(N * dtype.itemsize), dtype).copy()
        x[:880] = random.normal(0, 9, 880) if dtype.kind == "f" else random.integers(0, 70, 880)
        x[: len(picks)] = edge_cases(dtype)[picks[:, i % 3]]
        sources.append(x)
    return sources


def kernel_text(instruction: str, types: list[str]) -> bytes:
    """If bit i % 32 of `on` is set, thread i makes d from a, b, c and e: item i of each array."""
    lines = [".reg .b32 i, bit; .reg .b64 at, x0, x1, x2, x3, x4; .reg .pred idle, p;"]
    lines += ["mov.u32 i, %tid.x; ld.param.b32 bit, [on]; shf.r.wrap.b32 bit, bit, bit, i;"]
    lines += ["and.b32 bit, bit, 1; setp.eq.b32 idle, bit, 0;"]
    for i, (name, kind) in enumerate(zip("dabce", types, strict=False)):
        lines += [f".reg .b{kind[1:]} {name}; ld.param.u64 x{i}, [p{i}];"]
        lines += [
            f"mad.wide.u32 x{i}, i, {int(kind[1:]) // 8}, x{i}; ld.b{kind[1:]} {name}, [x{i}];"
        ]
    lines += [f"@!idle {part};" for part in instruction.split(";")]
    lines += [f"st.b{types[0][1:]} [x0], d; ret;"]
    parameters = [".param .b32 on"] + [f".param .u64 p{i}" for i in range(len(types))]
    return module_text("one", ", ".join(parameters), "\n".join(lines))


def truncated(a: int, b: int) -> int:
    return int(Fraction(a, b))


def permuted(a: int, b: int, selectors: int) -> int:
    pool = (b << 32 | a).to_bytes(8, "little")
    nibbles = [selectors >> 4 * i & 15 for i in range(4)]
    chosen = [pool[n] if n < 8 else 255 * (pool[n - 8] >> 7) for n in nibbles]
    return int.from_bytes(bytes(chosen), "little")


def extracted(a: int, at: int, n: int) -> int:
    field = a >> (at & 255) & (1 << (n & 255)) - 1
    return field - (field >> (n & 255) - 1 << (n & 255)) if n & 255 else 0


def inserted(a: int, b: int, at: int, n: int) -> int:
    mask = (1 << (n & 255)) - 1 << (at & 255)
    return b & ~mask | a << (at & 255) & mask


def saturated(x, least: int, greatest: int, rounding=np.trunc) -> int:
    return 0 if np.isnan(x) else int(min(max(float(rounding(x)), least), greatest))


def exactly(dtype, direction: int, operation):
    """Rounds the exact result once: to nearest (0), or down (-1)."""

    def rounded(*sources):
        near = operation(*map(np.float64, sources))
        if not np.isfinite(near):
            return near
        exact = operation(*(Fraction(float(x)) for x in sources))
        if exact == 0:
            return -operation(*(-np.float64(x) for x in sources)) if direction else near
        guess, largest = dtype(near), np.finfo(dtype).max
        if np.isinf(guess):
            return min(guess, largest) if direction else guess
        options = [guess, *np.nextafter(guess, [dtype(-np.inf), dtype(np.inf)])]
        errors = [(Fraction(float(x)) - exact, x) for x in options if np.isfinite(x)]
        if direction:
            return max((x for error, x in errors if error <= 0), default=-np.inf)
        return min(errors, key=lambda pair: abs(pair[0]))[1]

    return rounded


def least(a, b):
    return a if a < b or np.isnan(b) or (a == b and np.signbit(a)) else b


def flushed(x):
    return x * 0 if abs(x) < 2.0**-126 else x


def setp(comparison: str) -> str:
    return f"setp.{comparison} p, a, b; selp.u32 d, 1, 0, p"


# The instruction, the types of d and the sources, and what d must be. None is anything.
CASES = [
    ("add.s64 d, a, b", "s64 s64 s64", lambda a, b: a + b),
    ("sub.s64 d, a, b", "s64 s64 s64", lambda a, b: a - b),
    ("mad.lo.s32 d, a, b, c", "s32 s32 s32 s32", lambda a, b, c: a * b + c),
    ("mul.lo.s64 d, a, b", "s64 s64 s64", lambda a, b: a * b),
    ("mul.hi.s32 d, a, b", "s32 s32 s32", lambda a, b: a * b >> 32),
    ("mul.hi.u64 d, a, b", "u64 u64 u64", lambda a, b: a * b >> 64),
    ("mul.wide.s32 d, a, b", "s64 s32 s32", lambda a, b: a * b),
    ("mul.wide.u32 d, a, b", "u64 u32 u32", lambda a, b: a * b),
    ("mul.wide.s16 d, a, b", "s32 s16 s16", lambda a, b: a * b),
    ("div.s32 d, a, b", "s32 s32 s32", lambda a, b: truncated(a, b) if b else None),
    ("rem.s32 d, a, b", "s32 s32 s32", lambda a, b: a - truncated(a, b) * b if b else None),
    ("div.u64 d, a, b", "u64 u64 u64", lambda a, b: a // b if b else None),
    ("rem.u32 d, a, b", "u32 u32 u32", lambda a, b: a % b if b else None),
    ("min.s32 d, a, b", "s32 s32 s32", min),
    ("max.u64 d, a, b", "u64 u64 u64", max),
    ("abs.s16 d, a", "s16 s16", abs),
    ("shl.b32 d, a, b", "u32 u32 u32", lambda a, b: a << min(b, 99)),
    ("shl.b64 d, a, b", "u64 u64 u32", lambda a, b: a << min(b, 99)),
    *[
        (f"shr.{t} d, a, b", f"{t} {t} u32", lambda a, b: a >> b)
        for t in ("u16", "s16", "u32", "s32", "u64", "s64")
    ],
    (
        "shf.l.clamp.b32 d, a, b, c",
        "u32 u32 u32 u32",
        lambda a, b, c: (b << 32 | a) << min(c, 32) >> 32,
    ),
    ("lop3.b32 d, a, b, c, 0x6a", "u32 u32 u32 u32", lambda a, b, c: a & b ^ c),
    ("prmt.b32 d, a, b, c", "u32 u32 u32 u32", permuted),
    ("prmt.b32 d, a, b, 0x5372", "u32 u32 u32", lambda a, b: permuted(a, b, 0x5372)),
    ("popc.b64 d, a", "u32 u64", int.bit_count),
    ("clz.b32 d, a", "u32 u32", lambda a: 32 - a.bit_length()),
    ("bfind.s32 d, a", "u32 s32", lambda a: max(a, ~a).bit_length() - 1),
    ("brev.b32 d, a", "u32 u32", lambda a: int(f"{a:032b}"[::-1], 2)),
    ("bfe.s32 d, a, b, c", "s32 s32 u32 u32", extracted),
    ("bfi.b64 d, a, b, c, e", "u64 u64 u64 u32 u32", inserted),
    ("mov.b32 d, {a, b}", "u32 u16 u16", lambda a, b: b << 16 | a),
    ("mov.b64 {_, d}, a", "u32 u64", lambda a: a >> 32),
    ("cvt.s64.s32 d, a", "s64 s32", int),
    ("cvt.u64.u16 d, a", "u64 u16", int),
    ("cvt.s32.s8 d, a", "s32 u32", lambda a: (a + 128) % 256 - 128),
    ("cvt.sat.u8.s32 d, a", "u16 s32", lambda a: min(max(a, 0), 255)),
    ("cvt.rzi.s32.f32 d, a", "s32 f32", lambda a: saturated(a, -(2**31), 2**31 - 1)),
    ("cvt.rni.u32.f32 d, a", "u32 f32", lambda a: saturated(a, 0, 2**32 - 1, np.rint)),
    ("cvt.rzi.u64.f32 d, a", "u64 f32", lambda a: saturated(a, 0, 2**64 - 1) if a == a else None),
    ("cvt.rn.f32.s32 d, a", "f32 s32", np.float32),
    ("cvt.rn.f64.u64 d, a", "f64 u64", float),
    ("cvt.rn.f32.f64 d, a", "f32 f64", np.float32),
    ("cvt.rmi.f32.f32 d, a", "f32 f32", np.floor),
    ("cvt.rni.f64.f64 d, a", "f64 f64", np.rint),
    ("cvt.sat.f32.f32 d, a", "f32 f32", lambda a: min(a, 1) if a > 0 else 0),
    ("cvt.f32.f16 d, a", "f32 f16", np.float32),
    ("cvt.rn.f16.f32 d, a", "f16 f32", np.float16),
    ("cvt.rn.f16.f64 d, a", "f16 f64", np.float16),
    ("cvt.rn.f16x2.f32 bit, a, b; mov.b32 {_, d}, bit", "f16 f32 f32", lambda a, b: np.float16(a)),
    ("add.rn.f32 d, a, b", "f32 f32 f32", np.add),
    ("add.rm.f32 d, a, b", "f32 f32 f32", exactly(np.float32, -1, lambda a, b: a + b)),
    ("mul.ftz.f32 d, a, b", "f32 f32 f32", lambda a, b: flushed(flushed(a) * flushed(b))),
    ("fma.rn.f32 d, a, b, c", "f32 f32 f32 f32", exactly(np.float32, 0, lambda a, b, c: a * b + c)),
    ("div.rn.f32 d, a, b", "f32 f32 f32", np.divide),
    ("sqrt.rn.f32 d, a", "f32 f32", np.sqrt),
    ("min.f32 d, a, b", "f32 f32 f32", least),
    ("max.f32 d, a, b", "f32 f32 f32", lambda a, b: -least(-a, -b)),
    ("copysign.f32 d, a, b", "f32 f32 f32", lambda a, b: np.copysign(b, a)),
    ("mul.rn.f64 d, a, b", "f64 f64 f64", np.multiply),
    ("sub.f16 d, a, b", "f16 f16 f16", np.subtract),
    ("mul.rn.f16 d, a, b", "f16 f16 f16", np.multiply),
    ("fma.rn.f16 d, a, b, c", "f16 f16 f16 f16", exactly(np.float16, 0, lambda a, b, c: a * b + c)),
    (
        "min.NaN.f16 d, a, b",
        "f16 f16 f16",
        lambda a, b: least(a, b) if a == a and b == b else np.nan,
    ),
    *[
        (setp(f"lt.{t}"), f"u32 {t} {t}", lambda a, b: a < b)
        for t in ("s16", "u16", "s32", "u32", "s64", "u64", "f16", "f32", "f64")
    ],
    (setp("ge.s32"), "u32 s32 s32", lambda a, b: a >= b),
    (setp("ne.f32"), "u32 f32 f32", lambda a, b: a < b or a > b),
    (setp("leu.f32"), "u32 f32 f32", lambda a, b: not a > b),
]


def run(gpu, instruction: str, types: list[str], sources, lanes: int = 0xFFFFFFFF) -> np.ndarray:
    dtype = dtype_of(types[0])
    result = gpu.put(np.full(N * dtype.itemsize, UNTOUCHED, np.uint8))
    kernel = gpu.kernel(kernel_text(instruction, types), "one")
    gpu.launch(kernel, lanes, result, *map(gpu.put, sources), block=N)
    return gpu.get(result, N, dtype)


def bits_of(x: np.ndarray) -> np.ndarray:
    """Every NaN counts as the same."""
    return np.where(x != x, 0xBAD, x.view(f"u{x.itemsize}"))


@pytest.mark.parametrize(("instruction", "types", "reference"), CASES, ids=[c[0] for c in CASES])
def test_an_instruction_gives_the_exact_result(load, libraries, instruction, types, reference):
    types = types.split()
    sources, dtype = sources_for(types[1:]), dtype_of(types[0])
    with np.errstate(all="ignore"):
        wanted = list(map(reference, *(x if x.dtype.kind == "f" else x.tolist() for x in sources)))
    if dtype.kind == "f":
        expected = bits_of(np.array(wanted, dtype))
    else:
        expected = np.array([int(x or 0) % 256**dtype.itemsize for x in wanted], np.uint64)
    is_defined = np.array([x is not None for x in wanted])
    untouched = int.from_bytes(bytes([UNTOUCHED] * dtype.itemsize))

    for library, lanes in itertools.product(libraries, (0xFFFFFFFF, 0x7F00FFF6)):
        got = bits_of(run(load(library).start(), instruction, types, sources, lanes))

        is_on = lanes >> np.arange(N) % 32 & 1
        wrong = np.flatnonzero((got != np.where(is_on, expected, untouched)) & is_defined)
        assert [([x[i] for x in sources], hex(got[i])) for i in wrong[:3]] == [], library


def test_a_fused_multiply_add_of_halves_rounds_once(load, libraries):
    """The product is halfway between two halves, and c is too small to change it in f32."""
    a, b = np.full(N, 683, np.float16), np.full(N, 3, np.float16)
    c = np.resize(np.array([2**-24, -(2**-24)], np.float16), N)

    for library in libraries:
        got = run(load(library).start(), "fma.rn.f16 d, a, b, c", ["f16"] * 4, [a, b, c])

        assert list(got[:2]) == [2050, 2048]


@pytest.mark.parametrize(
    ("opcode", "reference"),
    [
        ("ex2.approx.ftz.f32 d, a", lambda a, b: np.exp2(a)),
        ("lg2.approx.f32 d, b", lambda a, b: np.log2(b)),
        ("rsqrt.approx.f32 d, b", lambda a, b: b**-0.5),
        ("div.approx.f32 d, a, b", np.divide),
    ],
)
def test_an_approximate_instruction_is_within_two_units_of_the_last_place(gpu, opcode, reference):
    a, b = np.linspace(-100, 100, N, dtype=np.float32), np.geomspace(1e-6, 1e6, N, dtype=np.float32)

    got = run(gpu, opcode, ["f32"] * 3, [a, b])

    assert np.allclose(got, reference(a.astype(float), b.astype(float)), rtol=2**-22, atol=0)


POISON = 0x7FFF7FFF
VARIABLES = ".const .align 4 .u32 table[3] = {5, 6, 7}; .global .u32 cell; .shared .u32 tile[64];"


def after_all(atomic: str) -> str:
    return f"{atomic}; bar.sync 0; ld.global.u32 d, [cell]"


# What each of 64 threads does, where i is its number and p is whether i % 5 is 0; and then its d.
PROGRAMS = {
    "ballot": ("vote.sync.ballot.b32 d, p, -1", lambda i: [0x42108421, 0x10842108][i // 32]),
    "vote by halves": (
        "and.b32 d, i, 16; shl.b32 d, 0xffff, d; setp.gt.u32 p, i, 20;"
        "vote.sync.all.pred p, p, d; selp.u32 d, 1, 0, p",
        lambda i: i >= 32,
    ),
    "vote": (
        "setp.eq.u32 p, i, 9; vote.sync.any.pred p, p, -1; selp.u32 d, 1, 0, p",
        lambda i: i < 32,
    ),
    "redux": ("redux.sync.add.u32 d, i, -1", lambda i: 496 + 1024 * (i // 32)),
    "shuffle in eights": ("shfl.sync.idx.b32 d, i, 3, 0x181f, -1", lambda i: i // 8 * 8 + 3),
    "shuffle from a lane that takes no part": (
        "and.b32 d, i, 16; shl.b32 d, 0xffff, d; shfl.sync.down.b32 d, i, 1, 31, d",
        lambda i: {15: POISON, 31: i}.get(i % 32, i + 1),
    ),
    "count in the block": ("bar.red.popc.u32 d, 0, !p", lambda i: 51),
    "all in the block": ("bar.red.and.pred p, 0, p; selp.u32 d, 1, 2, p", lambda i: 2),
    "any in the block": ("bar.red.or.pred p, 0, p; selp.u32 d, 1, 2, p", lambda i: 1),
    "atomic increment": (after_all("atom.global.inc.u32 d, [cell], 9"), lambda i: 4),
    "atomic minimum": (after_all("neg.s32 d, i; red.global.min.s32 [cell], d"), lambda i: -63),
    "atomic sum": (after_all("red.global.add.f32 [cell], 0f3F000000"), lambda i: 0x42000000),
    "one exchange wins": (
        "atom.global.cas.b32 d, [cell], 0, 1; setp.eq.u32 p, d, 0; bar.red.popc.u32 d, 0, p",
        lambda i: 1,
    ),
    "one load from two spaces": (
        "cvta.shared.u64 x, tile; mad.wide.u32 x, i, 4, x; st.u32 [x], i;"
        "@p cvta.const.u64 x, table; ld.u32 d, [x]",
        lambda i: i if i % 5 else 5,
    ),
    "narrow signed load": (
        "mov.u64 x, tile; mad.wide.u32 x, i, 4, x; st.shared.u32 [x], 0x8100;ld.shared.s8 d, [x+1]",
        lambda i: -127,
    ),
    "indexed branch": (
        "rem.u32 d, i, 3; list: .branchtargets zero, one, two; brx.idx d, list;"
        "zero: add.u32 d, d, 10; one: add.u32 d, d, 100; two: add.u32 d, d, 1000",
        lambda i: [1110, 1101, 1002][i % 3],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_threads_work_together(load, libraries, name):
    program, reference = PROGRAMS[name]
    body = f""".reg .b32 d, i; .reg .b64 x; .reg .pred p;
        mov.u32 i, %tid.x; rem.u32 d, i, 5; setp.eq.u32 p, d, 0; {program};
        ld.param.u64 x, [out]; mad.wide.u32 x, i, 4, x; st.u32 [x], d; ret;"""
    text = module_text("block", ".param .u64 out", body, VARIABLES)

    for library in libraries:
        gpu = load(library).start()
        out = gpu.make("cuMemAlloc", 256)
        gpu.launch(gpu.kernel(text, "block"), out, block=64)

        assert gpu.get(out, 64).tolist() == [reference(i) for i in range(64)], library
