"""Write the generated part of docs/commands.md from the commands' own help: uv run python docs/commands.py"""

import os
import subprocess
import sys
from pathlib import Path

import typer

from pulseplan.cli.main import app

PAGE = Path(__file__).with_suffix(".md")
MARKER = "<!-- The rest of this page is written by docs/commands.py. Change the commands' help, and run that. -->"
# These also run on cluster nodes, without typer, so their options are in an argparse parser.
ARGPARSE_COMMANDS = ("agent", "calibrate sweep")


def current_page():
    """The page's hand-written beginning, followed by an index and a section for each command."""
    beginning, _ = PAGE.read_text("utf-8").split(MARKER)
    commands = dict(commands_under(typer.main.get_command(app)))
    index = ", ".join(f"[`{name}`](#{name.replace(' ', '-')})" for name in commands)
    sections = [section(name, command) for name, command in commands.items()]
    return "\n\n".join([beginning + MARKER, "## All commands", index, *sections]) + "\n"


def commands_under(group, prefix=""):
    """Each command of a group and of its subgroups, with its full name."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_under(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def section(name, command):
    if name in ARGPARSE_COMMANDS:
        return f"### {name}\n\n```text\n{printed_help(name)}```"
    usage = " ".join(["pulseplan", name, *(spelling(each) for each in command.params if each.required)])
    parts = [f"### {name}", f"```text\n{usage}\n```", command.help]
    if command.params:
        header = ["| Argument or option | Default | Meaning |", "| --- | --- | --- |"]
        parts.append("\n".join(header + [row(each) for each in command.params]))
    return "\n\n".join(parts)


def printed_help(name):
    command = [sys.executable, "-m", "pulseplan", *name.split(), "--help"]
    plain_terminal = os.environ | {"COLUMNS": "110", "PYTHON_COLORS": "0"}
    return subprocess.check_output(command, env=plain_terminal, text=True)


def spelling(parameter):
    """How the parameter is typed, such as `CAMPAIGN` or `--out DIR`."""
    if not parameter.opts[0].startswith("-"):
        return parameter.metavar
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return f"{names} {parameter.metavar}" if parameter.metavar else names


def row(parameter):
    return f"| `{spelling(parameter)}` | {default(parameter)} | {parameter.help or ''} |"


def default(parameter):
    if parameter.required:
        return "required"
    if isinstance(parameter.default, bool):
        return "on" if parameter.default else "off"
    return "" if parameter.default is None else f"`{parameter.default}`"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
