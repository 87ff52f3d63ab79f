"""Which column of a log holds what, by the words in its header."""

import re
from collections.abc import Mapping

from pulseplan.data.tables import Table
from pulseplan.models.errors import InputError, suggest

FIELDS = ("time", "node", "gpu", "temperature", "power", "inlet", "supply", "node_power", "busy")
COMMON_HEADERS = (
    *FIELDS,
    *("timestamp", "ts", "time_s", "index", "gpu_index", "host", "hostname", "temperature.gpu", "temperature_c"),
    *("temp", "temp_c", "power.draw", "power.draw [W]", "power_w", "inlet_c", "node_w"),
)
# Whole headers, the best first.
_NAMES = {
    "node": ("node", "nodename", "node_name", "host", "hostname", "host_name", "instance", "server"),
    "gpu": (
        *("gpu", "index", "gpu_index", "gpu_idx", "gpu_id", "gpuid", "device", "device_id", "entity", "minor_number"),
        *("uuid", "gpu_uuid", "pci_bus_id", "gpu_bus_id", "bus_id", "serial", "gpu_serial", "card", "id"),
    ),
    "busy": ("busy", "busy_gpus", "jobs", "allocated"),
}
_TIME = {"time", "timestamp", "ts", "t", "date", "datetime", "epoch", "elapsed", "seconds"}
_POWER = {"power", "pwr", "watts", "watt", "w", "kw", "mw"}
_TEMPERATURE = {"temperature", "temp", "tmptr", "gtemp", "celsius"}
_WHOLE_NODE = {"node", "host", "system", "chassis", "server", "psu", "ipmi"}
_OTHER = {
    *("limit", "tlimit", "cap", "max", "min", "management", "state", "violation", "reasons", "slowdown", "shutdown"),
    *("memory", "mem", "hbm", "cpu", "module", "outlet", "exhaust"),
}
_PREFERRED = {"power": ("power_draw_instant", "power_draw"), "time": ("timestamp", "time")}


def words_of(header: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", header).casefold())


def fields_of(header: str) -> list[str]:
    """None or one."""
    words = words_of(header)
    return [field for field, names in _NAMES.items() if "_".join(words) in names] or _by_words(set(words))


def _by_words(words: set[str]) -> list[str]:
    if words & _OTHER:
        return []
    if words & _POWER:
        return ["node_power" if words & _WHOLE_NODE else "power"]
    if words & {"inlet", "ambient", "intake", "supply"}:
        return ["supply" if "supply" in words else "inlet"]
    return ["temperature"] if words & _TEMPERATURE else ["time"] if words & _TIME else []


def find_columns(table: Table, mapping: Mapping[str, str]) -> dict[str, str]:
    """Each field's header, for those that the log has."""
    for field, name in mapping.items():
        if field not in FIELDS:
            raise InputError(f"--map: there is no field {field!r}; {suggest(field, FIELDS)}")
        table.require(name)
    found = {field: table.header(name) for field, name in mapping.items()}
    free = [header for header in table.columns if header not in found.values()]
    for field in (field for field in FIELDS if field not in mapping):
        headers = {
            "_".join(words_of(header)).removesuffix("_w"): header for header in free if field in fields_of(header)
        }
        rivals = [header for header in free if field in fields_of(header)]
        best = [headers[name] for name in _NAMES.get(field) or _PREFERRED.get(field, ()) if name in headers]
        if len(rivals) > 1 and (not best or len(headers) < len(rivals)):
            raise InputError(
                f"{table.source}: {rivals[0]!r} or {rivals[1]!r} could be the {field}; choose with --map {field}=COLUMN"
            )
        if rivals:
            found[field] = (best or rivals)[0]
    return found
