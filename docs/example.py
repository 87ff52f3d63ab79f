"""Draw the README's picture: uv run python docs/example.py"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import pulseplan as pp
from pulseplan.data.examples import write_example

with tempfile.TemporaryDirectory() as folder:
    campaign = pp.load(write_example(Path(folder)))
replay = pp.plan(campaign).replay
figure, (pulses, prices) = plt.subplots(2, figsize=(10, 4.8), height_ratios=(2, 1), layout="constrained")
pp.plots.plot_gantt(campaign, replay, pulses).label_outer()
pp.plots.plot_rates(campaign, replay, prices)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100, metadata={"Software": None})
