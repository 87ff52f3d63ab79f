"""Find and read a profile: a TOML file of a node type's figures and its apps, bundled or the user's own."""

import tomllib
from pathlib import Path
from typing import Any

from pulseplan.data.files import read_text
from pulseplan.models.errors import InputError, suggest

FORMAT = 1


def bundled_profiles() -> dict[str, Path]:
    """Return the paths of the profiles that come with pulseplan, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def read_profile(name_or_path: str, relative_to: Path) -> dict[str, Any]:
    """The profile's node-type keys, and `apps` with each app's `speed` and `gpu_w`. The caller checks the figures.

    A bundled name, in any letter case, wins over a file of that name. A path counts from the folder `relative_to`.
    """
    path = _locate(name_or_path, relative_to)
    try:
        profile = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    _check_format(profile.pop("format", None), path)
    apps = profile.setdefault("apps", {})
    if not isinstance(apps, dict) or not all(isinstance(curve, dict) for curve in apps.values()):
        raise InputError(f"{path}: key apps: write each app as a table [apps.NAME] with speed and gpu_w")
    return profile


def _locate(name_or_path: str, relative_to: Path) -> Path:
    bundled = bundled_profiles()
    if name_or_path.casefold() in bundled:
        return bundled[name_or_path.casefold()]
    path = relative_to / name_or_path
    if path.is_file() or path.suffix == ".toml" or "/" in name_or_path:
        return path
    raise InputError(
        f"unknown profile {name_or_path!r}: {suggest(name_or_path, bundled)} "
        f"(bundled: {', '.join(bundled)}; for another GPU, give the path of a profile file)"
    )


def _check_format(version: object, path: Path) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: key format is missing or not a version; begin the profile with `format = {FORMAT}`")
    if version > FORMAT:
        raise InputError(
            f"{path}: format {version} is newer than format {FORMAT}, which is read here; upgrade pulseplan"
        )
