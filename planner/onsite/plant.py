"""The site hook: it follows a plan's fan levels and supply temperatures, by commands that the site gives."""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .clocks import filled
from .records import PLAN, Record
from .system import RefusedError, exclusively, read_json, run, tell

_NAMES = {"fan": ("node", "level"), "supply": ("site", "supply_c")}
_LOCK, _LOG = ".plant.lock", "logs/plant.log"
_POLL_S = 5.0  # within which the hook sees that its plan was cancelled
Commands = dict[str, str]  # by kind


def check_hook(folder: Path, plan: dict[str, Any], options: argparse.Namespace) -> Commands:
    """Refuse a plan whose fans or supply air nothing will set. Returns the commands of a hook to start, if any."""
    if not plan.get("plant") or options.own_plant or _is_running(folder):
        return {}
    try:
        commands = _commands(plan, options)
        # Each is tried at a value that is in force already, as a dry run.
        defaults = {kind: (target, value) for _, kind, target, value in plan["plant"]}
        if not (options.dry_run or Record.read(folder).is_begun):
            for kind in commands:
                _set(commands, kind, *defaults[kind])
    except RefusedError as error:
        raise RefusedError(
            f"nothing was submitted, since the plan's temperatures count on the settings in plant.csv: {error}. If "
            "something else follows that file, add --own-plant"
        ) from None
    return commands


def start_hook(folder: Path, commands: Commands) -> None:
    """Start the hook in the background, in its own session so that it outlives the login."""
    flags = [f"--set-{kind}={command}" for kind, command in commands.items()]
    with (folder / _LOG).open("a") as log:
        command = [sys.executable, str(folder / "onsite"), "plant", str(folder), *flags]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    tell(f"The hook for fans and supply air now runs on this machine. See {_LOG}.")


def follow_plant(options: argparse.Namespace) -> None:
    """Run the hook: apply the settings that are already due by the wall clock, and then each at its time.

    However it ends, it restores what it has changed.
    """
    folder = options.folder
    plan, record = read_json(folder / PLAN), Record.read(folder)
    commands = _commands(plan, options)
    if not record.is_begun:
        raise RefusedError("the plan is not submitted, so its start is not known; give these options to submit.sh")
    origin_s, settings = plan["start"] + record.shift_s, plan["plant"]
    defaults = {(kind, target): value for _, kind, target, value in settings}  # each target's last setting
    changed: set[tuple[str, str]] = set()
    now_s = time.time() - origin_s
    due = {(kind, target): value for time_s, kind, target, value in settings if time_s <= now_s}
    coming = [(time_s, (kind, target), value) for time_s, kind, target, value in settings if time_s > now_s]

    def apply(key: tuple[str, str], value: float) -> None:
        try:
            _set(commands, *key, value)
            tell(f"{key[0]} of {key[1]}: {value:g}")
        except RefusedError as error:
            tell(f"{key[0]} of {key[1]} was NOT set to {value:g}: {error}")

    with ExitStack() as stack:
        try:
            stack.enter_context(exclusively(folder / _LOCK, waits=False))
        except BlockingIOError:
            raise RefusedError(f"the hook of this plan is already running; see {_LOG}") from None
        try:
            overdue = [(0.0, key, value) for key, value in due.items() if value != defaults[key]]
            for time_s, key, value in overdue + coming:
                if not _wait_until(origin_s + time_s, folder):
                    break
                changed.add(key)
                apply(key, value)
                if value == defaults[key]:
                    changed.discard(key)
        finally:
            for key in sorted(changed):
                apply(key, defaults[key])


def _wait_until(time_s: float, folder: Path) -> bool:
    """Sleep until a Unix time. Returns False if the plan is cancelled or replaced before then."""
    while (left_s := time_s - time.time()) > 0:
        time.sleep(min(left_s, _POLL_S))
        if Record.read(folder).ended_by:
            return False
    return True


def _is_running(folder: Path) -> bool:
    try:
        with exclusively(folder / _LOCK, waits=False):
            return False
    except BlockingIOError:
        return True


def _commands(plan: dict[str, Any], options: argparse.Namespace) -> Commands:
    """Return the command for each kind of setting in the plan: the option's, or else the site's."""
    kinds, by_site = sorted({kind for _, kind, _, _ in plan["plant"]}), plan.get("plant_commands", {})
    return {kind: _checked(kind, getattr(options, f"set_{kind}") or by_site.get(kind)) for kind in kinds}


def _set(commands: Commands, kind: str, target: str, value: float) -> None:
    run(filled(commands[kind], **dict(zip(_NAMES[kind], (target, f"{value:g}")))))


def _checked(kind: str, command: str | None) -> str:
    target, value = _NAMES[kind]
    if not command or f"{{{value}}}" not in command or (kind == "fan" and f"{{{target}}}" not in command):
        raise RefusedError(f"nothing was set; give --set-{kind} a command with {{{target}}} and {{{value}}}")
    filled(command)
    return command
