import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.models.control.observing import FEATURES, TOKENS
from pulseplan.models.control.policy import SHIPPED, Policy

from plain_campaign import HOUR_S, job, plain_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def test_the_environment_passes_gymnasiums_checker():
    checker = pytest.importorskip("gymnasium.utils.env_checker", reason="the rl extra is not installed")
    checker.check_env(pp.make_environment(), skip_render_check=True)


def test_a_short_training_improves_on_the_untrained_policy_and_numpy_agrees_with_torch(run):
    torch = pytest.importorskip("torch", reason="the rl extra is not installed")
    from pulseplan.solvers.learning.network import Transformer
    from pulseplan.solvers.learning.training import validate

    assert run("train", "--out", "t", "--steps", 8000, "--threads", 1).status == 0
    curve, policy = pd.read_csv("t/learning-curve.csv"), Policy.read(Path("t/policy.npz"))
    assert curve["reward"].iloc[-1] > curve["reward"][0] + 0.5
    assert validate(Policy.read(), 64)[0] > validate(policy, 64)[0] == pytest.approx(curve["reward"].max())
    network, tokens = Transformer(), np.random.default_rng(0).normal(size=(5, TOKENS, FEATURES)).astype(np.float32)
    network.load_state_dict({name: torch.tensor(weight) for name, weight in policy.weights.items()})
    assert np.hstack(policy.scores(tokens)) == pytest.approx(network(torch.tensor(tokens)).detach().numpy(), abs=1e-4)


def test_weights_are_small_and_never_unpickled(tmp_path):
    assert SHIPPED.stat().st_size < 2e6
    weights, campaign = Policy.read().weights, plain_campaign([job("a", 60)])
    (tmp_path / "pickled.npz").write_bytes(pickle.dumps(weights))
    np.savez(tmp_path / "objects.npz", format=1, **weights | {"position": np.array([{}], object)})
    np.savez(tmp_path / "short.npz", format=1, **weights | {"position": weights["position"][1:]})
    np.savez(tmp_path / "newer.npz", format=2, **weights)
    for path in tmp_path.iterdir():
        with pytest.raises(pp.InputError, match="not a policy's weights"):
            pp.plan(campaign, "rl", weights=path)


def test_the_solver_slows_jobs_that_have_time_and_keeps_deadlines():
    campaign = pp.generate(40, 8, seed=5)
    with pytest.raises(pp.InputError, match="does not take weights"):
        pp.plan(campaign, "easy", weights=SHIPPED)
    learned, easy = pp.plan(campaign, "rl"), pp.plan(campaign, "easy")
    assert learned.late_jobs <= easy.late_jobs
    assert learned.lower_bound < learned.value < 0.8 * easy.value  # a policy of zeros reaches 0.94
    urgent = plain_campaign([job("a", HOUR_S, deadline_s=HOUR_S), job("b", HOUR_S, release_s=HOUR_S)])
    assert pp.plan(urgent, "rl").schedule.pulses["clock_mhz"].tolist() == [1400, 700]
