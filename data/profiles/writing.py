"""Add figures to a profile file. Its other figures and its comments stay."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from pulseplan.data.files import read_text, write_atomically
from pulseplan.data.profiles.reading import FORMAT, bundled_profiles, read_profile
from pulseplan.models.errors import InputError, suggest


class ProfileDocument:
    """A profile file, new or existing, opened for editing. Changes reach the disk with `save`."""

    def __init__(self, path: Path, base: str | None = None) -> None:
        """Open or start the file. Node-type figures that it lacks come from the bundled profile `base`, if given."""
        self._path = path
        if base is not None and base.casefold() not in bundled_profiles():
            raise InputError(f"there is no bundled profile {base!r}; {suggest(base, bundled_profiles())}")
        if path.exists():
            if "sites" in read_profile(str(path.absolute()), Path()):
                raise InputError(f"{path}: this is a campaign, not a profile; give --out another name")
            self._document: Any = tomlkit.parse(read_text(path))
        else:
            self._document = tomlkit.parse(f"format = {FORMAT}\n")
        if base:
            for key, value in read_profile(base, Path()).items():
                if key not in self._document and key not in ("apps", "clocks_mhz"):
                    self._set(key, value, f"assumed, as in the bundled profile {base}")

    def __contains__(self, key: str) -> bool:
        return key in self._document

    def clocks_beside(self, apps: Sequence[str]) -> list[float] | None:
        """Return the profile's clocks if apps other than `apps` have figures for them, or None if they may change."""
        other_apps = set(self._document.get("apps", {})).difference(apps)
        if other_apps and "clocks_mhz" in self._document:
            return list(map(float, self._document["clocks_mhz"]))
        return None

    def set_figures(self, figures: Mapping[str, object], remark: str) -> None:
        """Set top-level keys, each with `remark` as its comment."""
        for key, value in figures.items():
            self._set(key, value, remark)

    def set_app(self, name: str, speed: list[float], gpu_w: list[float]) -> None:
        """Set an app's speed and GPU watts, with one entry for each of the profile's clocks."""
        self._document.setdefault("apps", tomlkit.table(is_super_table=True))[name] = {"speed": speed, "gpu_w": gpu_w}

    def save(self) -> None:
        """Write the changes to the profile's file, atomically."""
        write_atomically(self._path.resolve(), tomlkit.dumps(self._document))

    def _set(self, key: str, value: object, remark: str) -> None:
        self._document[key] = value
        self._document.item(key).comment(remark)
