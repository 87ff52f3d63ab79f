"""The source of the CUDA kernels of `ga` and `aco`, put together for compiling.

The constants and records are generated from those of the Python kernels, so that the two cannot differ. The C++ files
of `kernels/packing/cuda` come after them in the source.
"""

from importlib.resources import files

import numpy as np

from pulseplan.solvers.kernels.core.records import NONE
from pulseplan.solvers.kernels.packing import layout

# The compiler limits each thread's registers so that this many warps fit on one streaming multiprocessor of the GPU.
WARPS_PER_PROCESSOR = 16
# The order matters: the files are joined without includes, and each uses what the files before it define.
_FILES = (
    "warp.cuh",
    "layout.cuh",
    "draws.cuh",
    "occupancy.cuh",
    "insertion.cuh",
    "removal.cuh",
    "moves.cuh",
    "offspring.cu",
)
_RECORDS = ("GENE", "SEGMENT", "MODE", "CLAIM", "TASK", "OUTCOME", "MEMBER")
_C_TYPES = {"int16": "short", "int32": "int", "int64": "long long", "uint64": "unsigned long long"}


def cuda_source() -> str:
    """Return the kernels as one translation unit, which includes no header."""
    constants = {name: value for name, value in vars(layout).items() if name.isupper() and isinstance(value, int)}
    constants |= {"NONE": NONE, "WARPS_PER_PROCESSOR": WARPS_PER_PROCESSOR}
    lines = [f"constexpr auto {name} = {value};" for name, value in constants.items()]
    lines += [_struct(name.title(), getattr(layout, name)) for name in _RECORDS]
    folder = files("pulseplan.solvers.kernels.packing") / "cuda"
    lines += [f'#line 1 "{name}"\n{(folder / name).read_text(encoding="utf-8")}' for name in _FILES]
    return "\n".join(lines)


def _struct(name: str, record: np.dtype[np.void]) -> str:
    """Declare a record in C++. Where its size allows, it is aligned so that a thread loads 16 bytes at once."""
    fields = " ".join(f"{_C_TYPES[record[field].name]} {field};" for field in record.names or ())
    alignment = "alignas(16)" if record.itemsize % 16 == 0 else ""
    return f"struct {alignment} {name} {{ {fields} }};\nstatic_assert(sizeof({name}) == {record.itemsize});"
