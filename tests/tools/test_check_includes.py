"""The check that includes point one way."""

import pytest

from tools.check_includes import problems


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("loader/gguf.c", '"kernels/layout.h"'),
        ("server/api/chat.c", '"runtime/pawl.h"'),
        ("tools/cli/serve.c", '"server/server.h"'),
        ("kernels/cpu/vector.h", "<immintrin.h>"),
        ("base/mem.c", "<stdlib.h>"),
    ],
)
def test_an_include_that_points_down_passes(path: str, header: str) -> None:
    assert list(problems(path, f"#include {header}\n")) == []


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("base/mem.c", '"kernels/layout.h"'),
        ("loader/gguf.c", "<runtime/pawl.h>"),
        ("loader/gguf.c", '"loader/../runtime/pawl.h"'),
        ("server/api/chat.c", '"runtime/chat/chat.h"'),
        ("server/api/chat.c", '"loader/gguf.h"'),
        ("server/http/loop.c", '"runtime/pawl.h"'),
        ("bench/model.c", '"server/server.h"'),
        ("runtime/engine.c", "<immintrin.h>"),
    ],
)
def test_any_other_is_reported_with_its_line(path: str, header: str) -> None:
    [problem] = problems(path, f"/* a file */\n#  include {header}\n")

    assert problem.startswith(f"{path}:2: includes {header[1:-1]}")
