"""Build the node types, and the apps' curves on them, with missing figures taken from profiles.

A *curve* is an app's speed and GPU watts at each clock. `origin` names the campaign's file in messages.
"""

from dataclasses import dataclass

import numpy as np

from pulseplan.data.campaigns.levers.apps import app_curve, entries
from pulseplan.data.campaigns.levers.machines import TYPE_KEYS, WITHOUT_GPUS, with_levers
from pulseplan.data.campaigns.origin import Origin
from pulseplan.data.campaigns.schema import CampaignFile, CurveSection, ProfileFile, TypeFigures, TypeSection
from pulseplan.data.profiles import read_profile
from pulseplan.models.cluster import NodeType
from pulseplan.models.errors import suggest
from pulseplan.models.jobs import AppCurve


@dataclass(frozen=True)
class ResolvedType:
    """A node type merged with its profile: the type, the default figures of its nodes, and the profile's apps."""

    node_type: NodeType
    figures: dict[str, float]  # what its racks may override
    profile_apps: dict[str, AppCurve]


def resolve_types(settings: CampaignFile, origin: Origin) -> dict[str, ResolvedType]:
    """Merge each node type with its profile, and return them by name. The campaign's keys replace the profile's."""
    return {name: _resolve(name, section, origin) for name, section in settings.node_types.items()}


def resolve_apps(
    settings: CampaignFile, types: dict[str, ResolvedType], origin: Origin
) -> dict[str, dict[str, AppCurve]]:
    """Return the curves by app and node type. The campaign's own curves replace a profile's."""
    apps: dict[str, dict[str, AppCurve]] = {app: {} for app in settings.apps}
    for type_name, resolved in types.items():
        for app, curve in resolved.profile_apps.items():
            apps.setdefault(app, {})[type_name] = curve
    for app, sections in settings.apps.items():
        for type_name, section in sections.items():
            key = f"apps.{app}.{type_name}"
            if type_name not in types:
                raise origin.error(key, f"{type_name!r} is not a node type", suggest(type_name, types))
            apps[app][type_name] = app_curve(section, types[type_name].node_type, key, origin)
        if not apps[app]:
            raise origin.error(f"apps.{app}", "the app lists no node type", f"add a table [apps.{app}.NODE_TYPE]")
    return apps


def _resolve(name: str, section: TypeSection, origin: Origin) -> ResolvedType:
    key = f"node_types.{name}"
    # TYPE_KEYS are the keys for cores, memory bandwidth and fans, which `with_levers` reads below.
    figures = section.model_dump(exclude_none=True, exclude={"profile", *TYPE_KEYS})
    _refuse_repeated_clocks(section, f"{key}.clocks_mhz", origin)
    profile_apps = {}
    if section.profile is not None:
        with origin.at(f"{key}.profile"):
            profile, curves = _read(section.profile, origin)
        figures = profile.model_dump(exclude_none=True, exclude={"apps"}) | figures
        if curves:
            kept = _positions(figures["clocks_mhz"], profile.clocks_mhz or [], f"{key}.clocks_mhz", origin)
            profile_apps = {app: AppCurve(curve.speed[kept], curve.gpu_w[kept]) for app, curve in curves.items()}
    # A type without GPUs need not give their figures, and gets harmless stand-ins.
    if section.gpus == 0:
        figures = WITHOUT_GPUS | figures
    for figure in TypeFigures.model_fields:
        if figure not in figures:
            raise origin.error(f"{key}.{figure}", "this key is missing", "add it, or name a `profile` that has it")
    node_type = NodeType(name, figures.pop("gpus"), np.array(figures.pop("clocks_mhz"), dtype=np.float64))
    return ResolvedType(with_levers(node_type, section, figures["r_k_per_w"], origin), figures, profile_apps)


def _read(name: str, campaign: Origin) -> tuple[ProfileFile, dict[str, AppCurve]]:
    """Read and check the profile that a campaign names, and return it with its curves by app."""
    origin = Origin(f"profile {name}", campaign.folder)
    profile = origin.validate(ProfileFile, read_profile(name, campaign.folder))
    _refuse_repeated_clocks(profile, "clocks_mhz", origin)
    if profile.apps and profile.clocks_mhz is None:
        raise origin.error("clocks_mhz", "this key is missing", "list the clocks of the apps' tables")
    clocks = len(profile.clocks_mhz or [])
    return profile, {app: _curve(section, clocks, f"apps.{app}", origin) for app, section in profile.apps.items()}


def _positions(clocks_mhz: list[float], profile_mhz: list[float], key: str, origin: Origin) -> list[int]:
    """Return the index of each of the node type's clocks among the profile's clocks."""
    for clock_mhz in clocks_mhz:
        if clock_mhz not in profile_mhz:
            listed = ", ".join(f"{known:g}" for known in profile_mhz)
            raise origin.error(
                key,
                f"the profile's apps have no figures at {clock_mhz:g} MHz",
                f"pick from {listed}, or drop `profile`",
            )
    return [profile_mhz.index(clock_mhz) for clock_mhz in clocks_mhz]


def _refuse_repeated_clocks(figures: TypeFigures, key: str, origin: Origin) -> None:
    clocks_mhz, counts = np.unique(figures.clocks_mhz or [], return_counts=True)
    if (counts > 1).any():
        raise origin.error(key, f"{clocks_mhz[counts.argmax()]:g} MHz is listed twice", "list each clock once")


def _curve(section: CurveSection, clocks: int, key: str, origin: Origin) -> AppCurve:
    speed = entries(section.speed, clocks, f"{key}.speed", origin)
    return AppCurve(speed, entries(section.gpu_w, clocks, f"{key}.gpu_w", origin))
