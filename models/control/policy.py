"""The policy of the learned controller: a small transformer, evaluated with numpy so that a cluster needs no torch.

It reads a running job as a sequence of tokens: one for each clock *level* that it can choose, one for each window of
coming prices, and one for each of the last pulses. It scores the levels and the lengths of the job's next pulse. A
*case* is one such decision in a batch of them.

These levels are not the campaign's: there are always `LEVELS` of them, spread evenly over the operating points of the
job's planned variant, from the one that draws least. A *length* is an index into `LENGTHS_S`.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .layout import PAST_PULSES, Array
from .observing import FEATURES, LENGTHS_S, LEVELS, TOKENS, WINDOWS

SHIPPED = Path(__file__).with_name("policy.npz")
FORMAT = 1  # of a file of weights
WIDTH, HEADS, LAYERS = 32, 2, 2  # the size of a token's embedding, the attention heads and the transformer blocks
KIND_OF_TOKEN = [0] * LEVELS + [1] * WINDOWS + [2] * PAST_PULSES  # each kind has its own embedding
_MOST_BYTES = 2**21  # of a file of weights, once unpacked


def shapes() -> dict[str, tuple[int, ...]]:
    """Return the shape of each array of weights, by the name that torch gives it."""
    linear = {"level": (1, WIDTH), "length": (len(LENGTHS_S), WIDTH)}
    for layer in range(LAYERS):
        linear[f"layers.{layer}.attend"] = (3 * WIDTH, WIDTH)  # to queries, keys and values
        linear[f"layers.{layer}.merge"] = (WIDTH, WIDTH)  # from the attention heads
        linear[f"layers.{layer}.widen"] = (2 * WIDTH, WIDTH)  # the two halves of the feed-forward network
        linear[f"layers.{layer}.narrow"] = (WIDTH, 2 * WIDTH)
    found: dict[str, tuple[int, ...]] = {"embedding": (3, FEATURES, WIDTH), "position": (TOKENS, WIDTH)}
    for name, shape in linear.items():
        found |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return found


class Policy:
    """A trained network that chooses the clock level and the length of a job's next pulse."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = {name: np.asarray(weights[name], np.float32) for name in shapes()}

    @classmethod
    def read(cls, path: Path = SHIPPED) -> Policy:
        """Load a policy, by default the shipped one. It never unpickles.

        Raises ValueError or OSError for anything but a file of weights.
        """
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                    raise ValueError("it is too large")
            with np.load(path, allow_pickle=False) as stored:
                if stored["format"] != FORMAT:
                    raise ValueError(f"it is not in format {FORMAT}")
                policy = cls(stored)
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(*error.args) from None
        if any(each.shape != shapes()[name] or not np.isfinite(each).all() for name, each in policy.weights.items()):
            raise ValueError("a weight has the wrong shape, or is not finite")
        return policy

    def to_bytes(self) -> bytes:
        """Return the content of an `.npz` file that `read` can load."""
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, format=np.array(FORMAT), **self.weights)
        return content.getvalue()

    def choose(self, tokens: Array) -> Array:
        """Return the best-scoring level and length by [case, 2], for tokens by [case, token, feature]."""
        return np.stack([scores.argmax(axis=1) for scores in self.scores(tokens)], axis=1)

    def scores(self, tokens: Array) -> tuple[Array, Array]:
        """Return the logits of the levels by [case, level] and of the lengths by [case, length]."""
        by_token = tokens.astype(np.float32).transpose(1, 0, 2) @ self.weights["embedding"][KIND_OF_TOKEN]
        state = by_token.transpose(1, 0, 2) + self.weights["position"]
        for layer in (f"layers.{number}" for number in range(LAYERS)):
            state = state + self._linear(f"{layer}.merge", _attend(self._linear(f"{layer}.attend", _normalised(state))))
            hidden = np.maximum(self._linear(f"{layer}.widen", _normalised(state)), 0)
            state = state + self._linear(f"{layer}.narrow", hidden)
        return self._linear("level", state[:, :LEVELS])[..., 0], self._linear("length", state.mean(axis=1))

    def _linear(self, name: str, state: Array) -> Array:
        flat = state.reshape(-1, state.shape[-1]) @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]
        return flat.reshape(*state.shape[:-1], -1)


def _normalised(state: Array) -> Array:
    """RMS normalisation of each token, without a learned scale."""
    return state / np.sqrt(np.einsum("ctw,ctw->ct", state, state)[..., None] / WIDTH + 1e-6)


def _attend(projected: Array) -> Array:
    """Multi-head scaled dot-product attention, from each token's queries, keys and values side by side."""
    queries, keys, values = projected.reshape(-1, TOKENS, 3, HEADS, WIDTH // HEADS).transpose(2, 0, 3, 1, 4)
    scores = queries @ keys.swapaxes(2, 3) * (WIDTH // HEADS) ** -0.5
    weights = np.exp(scores - scores.max(axis=3, keepdims=True))
    return (weights @ values / weights.sum(axis=3, keepdims=True)).transpose(0, 2, 1, 3).reshape(-1, TOKENS, WIDTH)
