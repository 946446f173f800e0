"""Keeps the routers of tiny models clear of ties, at which rounding would pick another expert."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

MARGIN = 0.4  # in logits, whose standard deviation is near 1


def routers(model: Any) -> dict[str, Any]:
    return {name: m for name, m in model.named_modules() if type(m).__name__.endswith("Router")}


def margins(router: Any, weight: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """For each row, how far the last expert that is chosen lies above the first that is not."""
    scores = rows.flatten(0, -2) @ weight.T
    if hasattr(router, "e_score_correction_bias"):  # the sigmoid's steepest slope is 1/4
        scores = 4 * (scores.sigmoid() + router.e_score_correction_bias)
    best = scores.topk(router.top_k + 1).values
    return best[:, -2] - best[:, -1]


def _widen(stored: torch.Tensor, router: Any, inputs: tuple[torch.Tensor]) -> None:
    weight = stored.float().requires_grad_()
    optimiser = torch.optim.Adam([weight], lr=2e-3)
    with torch.enable_grad():
        while margins(router, stored.float(), inputs[0]).min() < MARGIN:
            optimiser.zero_grad()
            (1.25 * MARGIN - margins(router, weight, inputs[0])).relu().square().sum().backward()
            optimiser.step()
            stored.copy_(weight.detach())
    router.weight.copy_(stored)


@contextmanager
def widening_margins(model: Any, weights: dict[str, torch.Tensor]) -> Iterator[None]:
    """Meanwhile, each router that runs is first moved until all its rows have a margin of MARGIN.

    Its tensor in `weights` changes with it.
    """
    with ExitStack() as stack:
        for name, router in routers(model).items():
            widen = partial(_widen, weights[f"{name}.weight"])
            stack.enter_context(router.register_forward_pre_hook(widen))
        yield
