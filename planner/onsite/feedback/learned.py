"""The learned controller's policy in the agent. It is a module of its own, since only this needs numpy."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from pulseplan.models.control.layout import ControlConfig, Memory
from pulseplan.models.control.observing import FEATURES, TOKENS, apply_action, write_tokens
from pulseplan.models.control.policy import Policy


class Learned:
    """The learned policy, read from its file of weights."""

    def __init__(self, weights: Path) -> None:
        self._policy = Policy.read(weights)

    def choose_pulse(self, config: ControlConfig, memory: Memory) -> None:
        """Let the policy choose the job's next pulse, and store the choice in the controller's state, `memory`."""
        tokens = np.zeros((1, TOKENS, FEATURES), np.float32)
        write_tokens(config, memory, 0, tokens[0])
        level, length = self._policy.choose(tokens)[0].tolist()
        apply_action(config, memory, 0, level, length)
