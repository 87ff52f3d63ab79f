"""The site hook: it follows a plan's fan levels and supply temperatures, by commands that the site gives."""

from __future__ import annotations

import argparse
import time

from .clocks import filled
from .records import PLAN, Record
from .system import RefusedError, read_json, run, tell

_NAMES = {"fan": ("node", "level"), "supply": ("site", "supply_c")}


def follow_plant(options: argparse.Namespace) -> None:
    """It joins by the wall clock. However it ends, it puts back what it has changed."""
    plan, record = read_json(options.folder / PLAN), Record.read(options.folder)
    commands = {kind: _checked(kind, getattr(options, f"set_{kind}")) for kind in {each[1] for each in plan["plant"]}}
    if not record.is_begun:
        raise RefusedError("the plan is not submitted, so its start is not known; run submit.sh first")
    origin_s, settings = plan["start"] + record.shift_s, plan["plant"]
    resting, changed = {(kind, target): value for _, kind, target, value in settings}, set()
    now_s = time.time() - origin_s
    due = {(kind, target): value for time_s, kind, target, value in settings if time_s <= now_s}
    coming = [(time_s, (kind, target), value) for time_s, kind, target, value in settings if time_s > now_s]

    def apply(key: tuple[str, str], value: float) -> None:
        values = dict(zip(_NAMES[key[0]], (key[1], f"{value:g}")))
        try:
            run(filled(commands[key[0]], **values))
            tell(f"{key[0]} of {key[1]}: {value:g}")
        except RefusedError as error:
            tell(f"{key[0]} of {key[1]} was NOT set to {value:g}: {error}")

    try:
        for time_s, key, value in [(0.0, key, value) for key, value in due.items() if value != resting[key]] + coming:
            time.sleep(max(origin_s + time_s - time.time(), 0))
            changed.add(key)
            apply(key, value)
            changed -= {key} if value == resting[key] else set()
    finally:
        for key in sorted(changed):
            apply(key, resting[key])


def _checked(kind: str, command: str | None) -> str:
    target, value = _NAMES[kind]
    if not command or f"{{{value}}}" not in command or (kind == "fan" and f"{{{target}}}" not in command):
        raise RefusedError(f"nothing was set; give --set-{kind} a command with {{{target}}} and {{{value}}}")
    filled(command)
    return command
