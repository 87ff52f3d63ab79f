"""A stand-in for CuPy that runs the real CUDA source on the host, with emulated lanes and under sanitizers."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock

from pulseplan.solvers.population.devices.cuda_source import cuda_source

EMULATOR = Path(__file__).parent / "solvers/population/devices/emulator.cpp"
# Without optimisation no collective is merged with another or copied, so its address names it.
FLAGS = ["-std=c++17", "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wno-unknown-pragmas"]
UNSET = 0xA5  # in new memory, so that reading it shows


def build(source):
    """Return the emulator of this CUDA source. It is built once for all test processes."""
    key = hashlib.sha256((source + EMULATOR.read_text() + str(FLAGS)).encode()).hexdigest()[:16]
    folder = Path(tempfile.gettempdir()) / f"pulseplan-emulator-{key}"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "emulator").exists():
            (folder / "kernels.cu").write_text(source)
            subprocess.run(["g++", *FLAGS, "-I", folder, EMULATOR, "-o", folder / "new"], check=True)
            (folder / "new").rename(folder / "emulator")
    return folder / "emulator"


class EmulatedCuda:
    name = "emulated GPU"

    def __init__(self, source=None, warps=3, memory_bytes=10**9):
        self.program, self.warps, self.memory_bytes = build(source or cuda_source()), warps, memory_bytes
        self.launches = []

    def free_bytes(self):
        return self.memory_bytes

    def release_unused(self):
        pass

    def allocate(self, size):
        if size > self.memory_bytes:
            raise MemoryError
        return np.full(size, UNSET, np.uint8)

    def write(self, buffer, content):
        buffer[:] = content

    copy = write

    def read(self, buffer):
        return buffer.copy()

    def launch(self, kernel, warps, arguments, give_up):
        self.launches.append((kernel, warps))
        arguments[-1][:] = give_up()
        message = [np.array([kernel == "improve", warps, len(self.launches)], np.int64)]
        for each in arguments:
            message += [np.array([-1, each], np.int64)] if isinstance(each, int) else [np.int64(len(each)), each]
        content = b"".join(each.tobytes() for each in message)
        environment = {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}
        done = subprocess.run([self.program], input=content, capture_output=True, env=environment)
        assert done.returncode == 0, done.stderr.decode()
        output = np.frombuffer(done.stdout, np.uint8)
        for buffer in (each for each in arguments if not isinstance(each, int)):
            buffer[:], output = output[: len(buffer)], output[len(buffer) :]
