"""Convert the processors, nodes and GPUs that a trace records to a job's `nodes` and `gpus_per_node`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pulseplan.models.arrays import Floats

DEFAULT_GPUS_PER_NODE = 4


@dataclass(frozen=True)
class NodeSize:
    """The GPUs and processors of the node that jobs are fitted to. None means that the user gave no value."""

    gpus: int | None = None
    processors: float | None = None

    def fit(self, records: pd.DataFrame) -> tuple[Floats, Floats]:
        """Return two arrays: each record's number of nodes, and its GPUs per node.

        A job keeps its recorded nodes where its GPUs fit on them. One that records no GPUs gets them from its
        processors, or else from its nodes, or else gets one.
        """
        node_gpus = self.gpus or DEFAULT_GPUS_PER_NODE
        gpus, processors, nodes = _recorded(records)
        # A job gets the same share of a node's GPUs as it has of its processors. Rounding to 9 digits keeps
        # floating-point noise from adding a GPU.
        gpus_by_processors = np.ceil(np.round(processors * node_gpus / (self.processors or node_gpus), 9))
        if self.processors is None:  # one GPU for each processor, as far as the recorded nodes have them
            gpus_by_processors = np.where(
                np.isnan(nodes), gpus_by_processors, np.minimum(gpus_by_processors, nodes * node_gpus)
            )
        else:  # the processors decide the nodes too
            nodes = np.where(np.isnan(gpus) & ~np.isnan(processors), np.nan, nodes)
        for fallback in (gpus_by_processors, nodes * node_gpus, 1):
            gpus = np.where(np.isnan(gpus), fallback, gpus)
        gpus = np.clip(gpus, 1, 1e15)
        # No more nodes than GPUs, and no fewer than the GPUs fill. An unknown number, NaN, becomes that least one.
        nodes = np.fmax(np.minimum(nodes, gpus), np.ceil(gpus / node_gpus))
        return nodes, np.ceil(gpus / nodes)

    def assumptions(self, kept: pd.DataFrame) -> Iterator[str]:
        """Yield a warning for each assumption that `fit` had to make about these records."""
        node_gpus = self.gpus or DEFAULT_GPUS_PER_NODE
        gpus, processors, nodes = _recorded(kept)
        no_gpus, no_processors = np.isnan(gpus), np.isnan(processors)
        or_drop = "" if no_gpus.all() else ", or leave them out with --gpu-only"
        if self.processors is None and (count := (no_gpus & ~no_processors).sum()):
            yield (
                f"{count:,} job(s) record no GPUs and got one for each processor, up to {node_gpus} a node; "
                f"change that with --processors-per-node and --gpus-per-node{or_drop}"
            )
        if count := (no_gpus & no_processors & ~np.isnan(nodes)).sum():
            yield f"{count:,} job(s) record only their nodes and got {node_gpus} GPUs on each; see --gpus-per-node"
        if count := (no_gpus & no_processors & np.isnan(nodes)).sum():
            yield f"{count:,} job(s) record no size and got one GPU on one node"
        if self.gpus is None and (count := (gpus > np.nan_to_num(nodes, nan=1) * node_gpus).sum()):
            yield (
                f"{count:,} job(s) have more GPUs than fit on their nodes at the default of {node_gpus} a node, "
                "and were spread over more; give the real figure with --gpus-per-node"
            )
        if count := (np.multiply(*self.fit(kept)) > gpus).sum():
            yield f"{count:,} job(s) got more GPUs than recorded, so that each of their nodes has as many"


def _recorded(records: pd.DataFrame) -> tuple[Floats, Floats, Floats]:
    """Return the recorded GPUs, processors and nodes, with NaN for none. Part of a GPU or node counts as all of it."""
    counts = records[["gpus", "processors", "nodes"]].to_numpy(np.float64).T
    gpus, processors, nodes = np.where(counts > 0, np.minimum(counts, 1e15), np.nan)
    return np.ceil(gpus), processors, np.ceil(nodes)
