"""Qwen3.5 with its MTP head in PyTorch, as functions of the tensors of a checkpoint.

transformers has no MTP head. Sequences here are short, so each runs whole, with no cache.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear, rms_norm, silu, softplus

EPS = 1e-6

KeysValues = list[tuple[Tensor, Tensor]]


class Net:
    """B: sequences. T: rows. D: the model's width. Row t of a sequence is at position t."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor]) -> None:
        self.config = config
        self.weights = weights

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return linear(x, self.weights[f"{name}.weight"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return rms_norm(x, x.shape[-1:], 1 + self.weights[f"{name}.weight"], EPS)

    def _embed(self, tokens: Tensor) -> Tensor:
        return torch.nn.functional.embedding(tokens, self.weights["model.embed_tokens.weight"])

    def _rope(self, x: Tensor, first_position: int) -> Tensor:
        rope = self.config["rope_parameters"]
        half = int(x.shape[-1] * rope["partial_rotary_factor"]) // 2
        positions = first_position + torch.arange(x.shape[-2])
        angle = positions[:, None] * rope["rope_theta"] ** (-torch.arange(half) / half)
        a, b, rest = x.split([half, half, x.shape[-1] - 2 * half], -1)
        cos, sin = angle.cos(), angle.sin()
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)

    def _attention(self, name: str, x: Tensor, earlier: KeysValues) -> Tensor:
        """Appends its keys and values to `earlier`, which holds those of earlier drafts if any.

        Row t then sees rows 0 to t of the first entry, and only row t of each later one.
        """
        size, n_rows, depth = self.config["head_dim"], x.shape[1], len(earlier)

        def heads(projection: str, width: int) -> Tensor:
            return self._linear(f"{name}.{projection}", x).unflatten(2, (-1, width)).transpose(1, 2)

        q, gate = heads("q_proj", 2 * size).chunk(2, -1)
        q = self._rope(self._norm(f"{name}.q_norm", q), depth)
        k = self._rope(self._norm(f"{name}.k_norm", heads("k_proj", size)), depth)
        earlier.append((k, heads("v_proj", size)))
        keys, values = (torch.cat(parts, 2) for parts in zip(*earlier, strict=True))
        mask = torch.cat([torch.ones(n_rows, n_rows).tril(), *[torch.eye(n_rows)] * depth], 1)
        grouped = (q / size**0.5).unflatten(1, (keys.shape[1], -1))
        scores = grouped @ keys[:, :, None].mT + torch.where(mask > 0, 0, -torch.inf)
        y = (scores.softmax(-1) @ values[:, :, None]).flatten(1, 2) * gate.sigmoid()
        return self._linear(f"{name}.o_proj", y.transpose(1, 2).flatten(2))

    def _delta_net(self, name: str, x: Tensor) -> Tensor:
        """The block form of the gated delta rule, with the whole sequence as one block."""
        n_k, n_v = self.config["linear_num_key_heads"], self.config["linear_num_value_heads"]
        size, n_rows = self.config["linear_key_head_dim"], x.shape[1]
        taps = self.weights[f"{name}.conv1d.weight"]
        # As an image with its channels last, which is the layout that the projection gives.
        u = self._linear(f"{name}.in_proj_qkv", x)[:, None].permute(0, 3, 1, 2)
        c = conv2d(u, taps[:, None], padding=(0, taps.shape[2] - 1), groups=len(taps))
        c = silu(c.permute(0, 2, 3, 1)[:, 0, :n_rows]).unflatten(2, (-1, size))
        q, k, v = (part.transpose(1, 2).contiguous() for part in c.split([n_k, n_k, n_v], 2))
        q, k = (part * (part.square().sum(-1, True) + EPS).rsqrt() for part in (q, k))

        beta = self._linear(f"{name}.in_proj_b", x).sigmoid().mT[..., None].contiguous()
        dt = softplus(self._linear(f"{name}.in_proj_a", x) + self.weights[f"{name}.dt_bias"])
        g = (-self.weights[f"{name}.A_log"].exp() * dt).cumsum(1).mT  # [B, heads, T]
        g = g.contiguous() / math.log(2)
        future = torch.full((n_rows, n_rows), -1e4).triu(1)
        decay = torch.exp2(g[..., :, None] + -g[..., None, :] + future)

        def decayed(scores: Tensor) -> Tensor:
            return (decay.unflatten(1, (n_k, -1)) * scores[:, :, None]).flatten(1, 2)

        system = beta * decayed(k @ k.mT)
        delta = torch.linalg.solve_triangular(system, beta * v, upper=False, unitriangular=True)
        o = (decayed(q / size**0.5 @ k.mT) @ delta).transpose(1, 2)
        y = rms_norm(o, (size,), self.weights[f"{name}.norm.weight"], EPS).flatten(2)
        return self._linear(f"{name}.out_proj", y * silu(self._linear(f"{name}.in_proj_z", x)))

    def _layer(self, name: str, x: Tensor, earlier: KeysValues) -> Tensor:
        h = self._norm(f"{name}.input_layernorm", x)
        if f"{name}.linear_attn.A_log" in self.weights:
            x = x + self._delta_net(f"{name}.linear_attn", h)
        else:
            x = x + self._attention(f"{name}.self_attn", h, earlier)
        h = self._norm(f"{name}.post_attention_layernorm", x)
        gate, up = self._linear(f"{name}.mlp.gate_proj", h), self._linear(f"{name}.mlp.up_proj", h)
        return x + self._linear(f"{name}.mlp.down_proj", silu(gate) * up)

    def hidden(self, tokens: Tensor) -> Tensor:
        """The main model's states after its final norm: [B, T] to [B, T, D]."""
        x = self._embed(tokens)
        for i in range(self.config["num_hidden_layers"]):
            x = self._layer(f"model.layers.{i}", x, [])
        return self._norm("model.norm", x)

    def head(self, hidden: Tensor, next_tokens: Tensor, earlier: KeysValues) -> Tensor:
        """The head's states after its own norm. A second call with one `earlier` chains a draft."""
        embedded = self._norm("mtp.pre_fc_norm_embedding", self._embed(next_tokens))
        joined = torch.cat([embedded, self._norm("mtp.pre_fc_norm_hidden", hidden)], -1)
        x = self._linear("mtp.fc", joined)
        return self._norm("mtp.norm", self._layer("mtp.layers.0", x, earlier))

    def logits(self, hidden: Tensor) -> Tensor:
        return self._linear("model.embed_tokens", hidden)
