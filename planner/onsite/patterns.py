"""Fills in Slurm's file name patterns, such as `%x-%A_%4a.out`, where the queue would fill in something else.

A task of an array is submitted as a plain job, so Slurm does not know its array's id (`%A`) or its index (`%a`). And
the queue knows each job by the name that the plan gave it, so `%x` would not be the name that the user chose. Filling
these in beforehand gives the files the names that they would have under plain sbatch.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

FILE_OPTIONS = ("output", "error", "input")  # the options of sbatch that take a pattern
_MOST_DIGITS = 10  # Slurm pads no further


def fill_pattern(pattern: str, values: Mapping[str, int | str]) -> str:
    """Replace the symbols whose letters are in `values`, and leave the others for Slurm."""
    if "\\" in pattern:  # a backslash turns all symbols off
        return pattern

    def filled(symbol: re.Match[str]) -> str:
        width, letter = symbol.groups()
        if letter not in values:
            return symbol[0]
        if isinstance(values[letter], int):
            return str(values[letter]).zfill(min(int(width or 0), _MOST_DIGITS))
        # Slurm reads the result as a pattern again, in which `%%` is a plain percent sign.
        return str(values[letter]).replace("%", "%%")

    # A symbol is `%`, an optional width to which a number is padded with zeros, and a letter.
    return re.sub(r"%(\d{0,9})(.)", filled, pattern)
