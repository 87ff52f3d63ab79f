"""The commands `pulseplan calibrate app` and `sweep`, which measure and fit an app's speed and watts at each clock.

A *sweep* is a table of an app's run time and GPU power, measured at each of several clocks.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pulseplan.cli import options
from pulseplan.cli.terminal import say
from pulseplan.models.errors import InputError, suggest

if TYPE_CHECKING:
    from pulseplan.data.calibration.curves import Curve
    from pulseplan.data.profiles.writing import ProfileDocument

_NOISY = 0.02  # the relative scatter of run times about the fitted curve above which a warning is given


def app(
    file: Annotated[Path, typer.Argument(metavar="SWEEP", help="A table of clock, run time and GPU power.")],
    apps: Annotated[
        list[str] | None, typer.Option("--app", metavar="NAME", help="Only this app of the sweep. Repeatable.")
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="NAME", help="What to call a single app.")] = None,
    max_clocks: Annotated[int, typer.Option(metavar="N", min=2, help="More make planning slower.")] = 12,
    out: options.ProfileOut = None,
    base: options.BaseProfile = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="FIELD=COLUMN", help="For clock, runtime, speed, power, energy or app."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Turn a clock sweep into an app's speed and watts."""
    from pulseplan.data.calibration.curves import common_clocks, scatter, smoothed
    from pulseplan.data.calibration.sweeps import read_sweep
    from pulseplan.data.profiles.writing import ProfileDocument

    profile = ProfileDocument(out, base) if out else None
    # A field that is mapped to nothing, as in `--map app=`, is not read.
    sweeps = read_sweep(file, options.pairs(mapping, "--map", allow_empty=True))
    if unknown_apps := set(apps or ()).difference(sweeps):
        unknown = next(iter(unknown_apps))
        raise InputError(f"{file}: there is no app {unknown!r}; {suggest(unknown, sweeps)}")
    if name and len(apps or sweeps) > 1:
        raise InputError(f"{file}: --name is for one app, and there are several; choose one with --app")
    sweeps = {name or each: sweeps[each] for each in apps or sweeps}
    curves = {each: smoothed(measured) for each, measured in sweeps.items()}
    if noisy := [each for each, curve in curves.items() if scatter(sweeps[each], curve) > _NOISY]:
        say(
            f"warning: the run times of {', '.join(noisy)} scatter by more than {_NOISY:.0%}; repeat the runs", err=True
        )
    if profile:
        # A profile's apps share one list of clocks. If it has other apps their clocks must stay, and otherwise
        # `kept_mhz` is None. A new list may then include clocks that only apps added later would use (`for_others`).
        kept_mhz = profile.clocks_beside(list(curves))
        _store(profile, curves, kept_mhz or common_clocks(list(curves.values()), max_clocks, for_others=True))
    figures = {each: _figures(curve.at(common_clocks([curve], max_clocks))) for each, curve in curves.items()}
    if as_json:
        single_app = next(iter(figures.values())) if len(figures) == 1 else {}
        say(json.dumps(single_app | {"apps": figures}))
        return
    for each, own in figures.items():
        rows = [
            f"  {key:<11}" + "".join(f"{value:>8g}" for value in own[key]) for key in ("clocks_mhz", "speed", "gpu_w")
        ]
        say("\n".join([f"{each}: the GPU alone takes least energy at {own['best_clock_mhz']:g} MHz", *rows]))
    if out:
        say(f"Wrote {out}.")


def _figures(curve: "Curve") -> dict[str, Any]:
    # The argument 0 is the host's watts, so the best clock is that of least energy for the GPU alone.
    return {key: values.tolist() for key, values in curve._asdict().items()} | {"best_clock_mhz": curve.best_mhz(0)}


def _store(profile: "ProfileDocument", curves: dict[str, "Curve"], clocks_mhz: list[float]) -> None:
    """Write each app's speed and watts at `clocks_mhz` into the profile, and save it."""
    for name, curve in curves.items():
        if min(clocks_mhz) < curve.clocks_mhz[0] or max(clocks_mhz) > curve.clocks_mhz[-1]:
            raise InputError(
                f"the sweep of {name} spans {curve.clocks_mhz[0]:g} to {curve.clocks_mhz[-1]:g} MHz, and the profile's "
                f"other apps {min(clocks_mhz):g} to {max(clocks_mhz):g}; sweep that range, or write another profile"
            )
        _, speed, gpu_w = curve.at(clocks_mhz)
        profile.set_app(name, speed.tolist(), gpu_w.tolist())
    profile.set_figures(
        {"clocks_mhz": [int(each) if each.is_integer() else each for each in clocks_mhz]}, "from sweeps"
    )
    profile.save()


def sweep() -> None:
    """Time a command at each clock, for `calibrate app`."""
    from pulseplan.onsite.main import main

    # Listed here for the help. `pulseplan.__main__` starts it, without this command line's imports.
    raise typer.Exit(main(["sweep", "--help"]))
