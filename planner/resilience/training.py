"""`pulseplan.train` and `pulseplan.make_environment`: reinforcement learning of the learned controller."""

from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from pulseplan import arguments
from pulseplan.data.outputs import Destination
from pulseplan.data.tables import table_content
from pulseplan.display import progress_bar
from pulseplan.models.errors import InputError
from pulseplan.reports.learning import plot_learning
from pulseplan.solvers.runtime.interface import Progress
from pulseplan.solvers.runtime.threads import default_threads

if TYPE_CHECKING:
    from gymnasium import Env

STEPS = 600_000  # the pulses that the shipped policy was trained on
WEIGHTS, _CURVE, _PICTURE = "policy.npz", "learning-curve.csv", "learning-curve.png"


def train(
    out: str | Path,
    *,
    steps: int = STEPS,
    seed: int = 0,
    threads: int | None = None,
    show_progress: bool = True,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Train the learned controller, and write its weights and its learning curve.

    Args:
        out: The folder for policy.npz and the curve, as a table and as a picture.
        steps: The number of pulses to train on. The default is that of the shipped policy.
        seed: The seed of the training.
        threads: The number of threads. The default is one for each available core.
        show_progress: Whether to show a progress bar in a terminal or notebook.
        overwrite: Whether to also replace files that this command did not write, or that were edited since. An input is
            never replaced.

    Returns:
        The learning curve, with a row for each validation.

    Raises:
        InputError: If an argument is wrong, the `rl` extra is not installed, or a file may not be replaced.
    """
    arguments.check_budget(None, None, seed, threads)
    arguments.check_count("the number of steps", steps, least=1)
    destination = Destination(Path(out), "train", overwrite=overwrite)
    destination.check((WEIGHTS, _CURVE, _PICTURE))
    _require("training", "torch", "gymnasium", "stable_baselines3")
    from pulseplan.solvers.learning.training import Validation, train_policy

    with progress_bar(steps, show_progress) as bar:
        shown = 0

        def report(done: int, validation: Validation) -> None:
            nonlocal shown
            bar.advance(done - shown)
            bar.describe(
                Progress(f"reward {validation.reward:.3f}, {validation.late_share:.1%} late (Ctrl-C keeps the best)")
            )
            shown = done

        policy, validations = train_policy(steps, seed % 2**32, threads or default_threads(), report)
    curve, picture = pd.DataFrame(validations), BytesIO()
    figure = Figure((8, 3.5), layout="constrained")
    plot_learning(curve, figure.add_subplot())
    figure.savefig(picture, format="png")
    destination.write({WEIGHTS: policy.to_bytes(), _CURVE: table_content(curve, _CURVE), _PICTURE: picture.getvalue()})
    return curve


def make_environment() -> "Env[Any, Any]":
    """Make the Gymnasium environment in which the learned controller is trained.

    Returns:
        A new environment.

    Raises:
        InputError: If Gymnasium is not installed.
    """
    _require("the environment", "gymnasium")
    from pulseplan.solvers.learning.environment import PulseEnv

    return PulseEnv()


def _require(what: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(f"{what} needs {missing[0]}; install the rl extra (in a clone: pip install '.[rl]')")
