"""One job's brief as plain lists, for its timetable, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .layout import FALL, FAN, JOB, POINT, PULSE, SEAT, TUNING, Brief

_DTYPES = {"tuning": TUNING, "jobs": JOB, "points": POINT, "seats": SEAT, "fans": FAN, "pulses": PULSE, "falls": FALL}
_TIMES = {"jobs": "begin_s finish_s free_s due_s", "pulses": "end_s", "falls": "at_s", "tuning": "tariff_from_s"}


def to_lists(brief: Brief, number: int, slots: slice) -> dict[str, Any]:
    """With the prices and the falls of only these slots."""
    job, tuning = brief.jobs[number : number + 1].copy(), brief.tuning.copy()
    arrays, first_point = {"tuning": tuning, "jobs": job, "fans": brief.fans}, job[0].first_point
    falls_s = brief.falls["at_s"][job[0].first_fall : job[0].end_fall]
    job["end_fall"] = job[0].first_fall + np.searchsorted(falls_s, slots.stop * tuning[0].slot_s, "right")
    for name in ("point", "seat", "pulse", "fall"):
        own = getattr(brief, f"{name}s")[job[0][f"first_{name}"] : job[0][f"end_{name}"]].copy()
        arrays[f"{name}s"], job[f"first_{name}"], job[f"end_{name}"] = own, 0, len(own)
    arrays["pulses"]["point"] -= first_point
    tuning["tariff_from_s"] = slots.start * tuning[0].slot_s
    columns = {name: {field: array[field].tolist() for field in array.dtype.names} for name, array in arrays.items()}
    return {**columns, "tariff_before": brief.tariff_before[job[0].site, slots.start : slots.stop + 1].tolist()}


def from_lists(content: Mapping[str, Any], later_s: float) -> Brief:
    """With all its times so much later."""
    arrays = {
        name: np.array(list(zip(*(content[name][field] for field in dtype.names or ()))), dtype)
        for name, dtype in _DTYPES.items()
    }
    for name, fields in _TIMES.items():
        for field in fields.split():
            arrays[name][field] += later_s
    return Brief(**arrays, tariff_before=np.tile(content["tariff_before"], (arrays["jobs"][0].site + 1, 1)))
