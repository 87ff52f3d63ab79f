"""The policy's transformer in torch, for training with Stable-Baselines3.

An observation is a row of *tokens* of three kinds: one for each clock level, then coming prices, then recent pulses.
`models.control.policy` runs the same network in numpy, so that using a policy needs no torch.
"""

from typing import Any

import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn
from torch.nn import functional

from pulseplan.models.control.observing import FEATURES, LENGTHS_S, LEVELS, TOKENS
from pulseplan.models.control.policy import HEADS, KIND_OF_TOKEN, LAYERS, WIDTH, Policy

_CRITIC_WIDTH = 128


class _Layer(nn.Module):
    """A pre-norm transformer block: self-attention, then a feed-forward network, each with a residual connection."""

    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.widen = nn.Linear(WIDTH, 2 * WIDTH)
        self.narrow = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, state: Tensor) -> Tensor:
        projected = self.attend(functional.rms_norm(state, [WIDTH], eps=1e-6))
        # [query, key or value; batch; head; token; feature]
        heads = projected.view(-1, TOKENS, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        state = state + self.merge(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        mixed: Tensor = state + self.narrow(self.widen(functional.rms_norm(state, [WIDTH], eps=1e-6)).relu())
        return mixed


class Transformer(nn.Module):
    """The actor, which maps an observation's tokens to scores for each clock level and each pulse length.

    Each level's score comes from that level's own token, so the policy does not depend on how many clocks a GPU has.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(3, FEATURES, WIDTH) * FEATURES**-0.5)
        self.position = nn.Parameter(0.1 * torch.randn(TOKENS, WIDTH))
        self.layers = nn.Sequential(*(_Layer() for _ in range(LAYERS)))
        self.level = nn.Linear(WIDTH, 1)
        self.length = nn.Linear(WIDTH, len(LENGTHS_S))

    def forward(self, tokens: Tensor) -> Tensor:
        """Map [batch, token, feature] observations to the scores of the levels, followed by those of the lengths."""
        # Each token is embedded by the matrix of its kind. c is the case in the batch, t the token, f the feature and
        # w the width.
        state = self.layers(torch.einsum("ctf,tfw->ctw", tokens, self.embedding[KIND_OF_TOKEN]) + self.position)
        # The first LEVELS tokens are the clock levels. The lengths are scored from the mean of all tokens.
        return torch.cat([self.level(state[:, :LEVELS])[..., 0], self.length(state.mean(dim=1))], dim=1)

    def as_policy(self) -> Policy:
        """Return a copy of the weights as a numpy policy."""
        return Policy({name: weight.numpy().copy() for name, weight in self.state_dict().items()})


class _Networks(nn.Module):
    """The actor and the critic, as an MLP extractor for Stable-Baselines3. The critic is needed only in training."""

    latent_dim_pi, latent_dim_vf = LEVELS + len(LENGTHS_S), _CRITIC_WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.actor = Transformer()
        widths = (TOKENS * FEATURES, _CRITIC_WIDTH)
        self.critic = nn.Sequential(
            *(part for width in widths for part in (nn.Linear(width, _CRITIC_WIDTH), nn.GELU()))
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: Tensor) -> Tensor:
        scores: Tensor = self.actor(features.view(-1, TOKENS, FEATURES))
        return scores

    def forward_critic(self, features: Tensor) -> Tensor:
        hidden: Tensor = self.critic(features)
        return hidden


class TransformerPolicy(ActorCriticPolicy):
    """An actor-critic policy for PPO, with the transformer as its actor."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["ortho_init"] = False
        super().__init__(*arguments, **options)
        self.action_net = nn.Identity()  # the transformer's scores are the logits

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _Networks()  # type: ignore[assignment]

    def as_policy(self) -> Policy:
        """Return a copy of the actor as a numpy policy."""
        assert isinstance(self.mlp_extractor.actor, Transformer)
        return self.mlp_extractor.actor.as_policy()
