"""Change keys of a campaign file in place, as calibration and the importers do. Its comments stay."""

from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from pulseplan.data.campaigns.loading import checked_settings, read_settings
from pulseplan.data.campaigns.node_types import resolve_apps, resolve_types
from pulseplan.data.campaigns.nodes import build_nodes
from pulseplan.data.campaigns.times import start_in_utc
from pulseplan.data.campaigns.writing import one_or_each
from pulseplan.data.files import read_text, write_atomically
from pulseplan.models.arrays import Floats


class CampaignDocument:
    """A campaign file opened for editing. Changes reach the disk with `save`.

    The tables that it names, such as the jobs, need not exist yet.

    `settings`, `start`, `types`, `apps` and `nodes` describe the file as it was opened, and do not follow the changes.
    """

    def __init__(self, path: Path) -> None:
        # `origin` holds the file's name for messages, and the folder to which its paths are relative.
        given, self.origin = read_settings(path)
        self.path = Path(self.origin.name)
        self.settings = checked_settings(given, self.origin)
        self.start = start_in_utc(self.settings, self.origin)
        self.types = resolve_types(self.settings, self.origin)
        self.apps = resolve_apps(self.settings, self.types, self.origin)
        self.nodes = build_nodes(self.settings, self.types, self.origin)
        self._document: Any = tomlkit.parse(read_text(self.path))

    def set_for_site(self, site: str, key: str, value: object) -> None:
        """Set one key of a site's table."""
        self._document["sites"][site][key] = value

    def set_for_nodes(self, figure: str, values: Floats) -> None:
        """Set a figure in the racks' keys, from one value for each node. NaN leaves a node's figure as it is."""
        merged = np.where(np.isnan(values), getattr(self.nodes, figure), values)
        for index, site in enumerate(self.settings.sites):
            for rack, keys in enumerate(self._document["sites"][site]["racks"]):
                members = (self.nodes.site == index) & (self.nodes.rack == rack)
                if not np.isnan(values[members]).all():
                    # The key gets one number if the rack's nodes all agree, and otherwise a list.
                    keys[figure] = one_or_each(merged[members])

    def save(self) -> None:
        """Write the changes to the campaign file, atomically."""
        write_atomically(self.path.resolve(), tomlkit.dumps(self._document))
