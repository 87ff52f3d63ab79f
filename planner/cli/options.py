"""Arguments and options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pulseplan.models.errors import InputError

if TYPE_CHECKING:
    from pulseplan.data.telemetry import LogOptions

CampaignFile = Annotated[
    Path, typer.Argument(metavar="CAMPAIGN", help="A campaign.toml, or the folder that holds it.", readable=False)
]
ScheduleFile = Annotated[Path, typer.Argument(metavar="SCHEDULE", help="CSV or Parquet.", readable=False)]
TimeLimit = Annotated[
    float | None,
    typer.Option(metavar="S", help="Seconds for the whole command. Default: 60, or none with --iterations."),
]
Iterations = Annotated[
    int | None, typer.Option(metavar="N", help="A budget that, with a seed, always gives the same schedule.")
]
Seed = Annotated[int, typer.Option(metavar="N", help="The seed of the search.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Default: one for each core.")]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The zone of times without an offset, such as Europe/Oslo.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that this command did not write. Never an input.")
]
Margin = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE", help="Of a job's duration, added to its wall time. Default: its own limit, or else 1."
    ),
]
MarginSeconds = Annotated[float, typer.Option(metavar="S", help="Added to every wall time.")]
Signals = Annotated[
    list[str] | None, typer.Option(metavar="[SITE=]FILE", help="New prices or other signals. Repeatable.")
]
ProfileOut = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="The profile to write, or to add to.")]
BaseProfile = Annotated[
    str | None, typer.Option("--base", metavar="NAME", help="A bundled profile, for the figures that --out lacks.")
]
Interval = Annotated[
    float | None, typer.Option("--interval", metavar="S", help="Seconds between readings, for a log without times.")
]
LogColumns = Annotated[
    str | None, typer.Option("--columns", metavar="A,B,...", help="For a log without a header; - skips a column.")
]
LogMap = Annotated[
    list[str] | None, typer.Option("--map", metavar="FIELD=COLUMN", help="Which column holds a field. Repeatable.")
]


def in_panel(panel: str | None, metavar: str, help: str) -> Any:
    """Make an option in a panel of the help, or with None among the main ones. Its `help` tells the default."""
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def pairs(items: list[str] | None, flag: str, *, allow_empty: bool = False) -> dict[str, str]:
    """Parse the NAME=VALUE items of the repeatable option `flag`. With `allow_empty`, a value may be empty."""
    for item in items or ():
        name, sign, value = item.partition("=")
        if not (name and sign and (value or allow_empty)):
            raise InputError(f"{flag} {item}: write it as NAME=VALUE")
    return {name.strip(): value for name, _, value in (item.partition("=") for item in items or ())}


def signal_files(items: list[str] | None) -> str | dict[str, str] | None:
    """Parse --signals into a single file, a file for each site, or None if the option is absent."""
    # A single item with "=" is SITE=FILE, unless a file of that very name exists.
    if items and len(items) == 1 and ("=" not in items[0] or Path(items[0]).exists()):
        return items[0]
    return pairs(items, "--signals") or None


def log_options(
    interval_s: float | None, columns: str | None, mapping: list[str] | None, zone: str | None
) -> "LogOptions":
    """Collect the options that say how to read a telemetry log."""
    from pulseplan.data.telemetry import LogOptions

    return LogOptions(
        interval_s, columns.split(",") if columns else (), pairs(mapping, "--map", allow_empty=True), zone
    )
