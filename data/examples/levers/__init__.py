"""One small campaign for each lever. Its files are named KIND.NAME."""

from pathlib import Path

from pulseplan.data.files import read_text

LEVER_KINDS = ("width", "memory", "fans", "cooling", "wear", "sites", "data", "vms")


def lever_files(kind: str) -> dict[str, str]:
    paths = sorted(Path(__file__).parent.glob(f"{kind}.*"))
    return {path.name.removeprefix(f"{kind}."): read_text(path) for path in paths}
