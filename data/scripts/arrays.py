"""Parse the indices of a job array, as in Slurm's `--array=0,4-20:2%3` and PBS's `-J 1-10:2`."""

import re

from pulseplan.data.scripts.directives import JobArray, Value, refusal
from pulseplan.models.limits import MAX_JOBS

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")  # the first index, the last, and the step


def parse_array(line: str, value: Value) -> JobArray:
    """Parse a list of indices and ranges, with an optional throttle after `%`. `line` is the directive, for errors."""
    indices, has_throttle, throttle = str(value).partition("%")
    matches = [_RANGE.fullmatch(item) for item in indices.removeprefix("[").removesuffix("]").split(",")]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1, int(each[3] or 1)) for each in matches if each]
    if len(ranges) < len(matches) or not all(ranges) or (has_throttle and not re.fullmatch(r"\d{1,9}", throttle)):
        raise refusal(line, "it is no list of indices", "write it like 0-15, 1,3,7 or 0-20:4%2")
    if sum(map(len, ranges)) > MAX_JOBS:
        raise refusal(line, f"its tasks are past the limit of {MAX_JOBS:,} jobs", "make the array smaller")
    # Slurm reports the first step that is written, whichever range has it.
    step = next((int(each[3]) for each in matches if each and each[3]), 1)
    return JobArray(tuple(sorted(set().union(*ranges))), step, int(throttle or 0), indices)
