import pytest

import pulseplan as pp
from pulseplan.data.examples import write_example


@pytest.fixture
def example(tmp_path):
    """An example campaign, with some text of its files replaced."""

    def example(kind, *changes):
        folder = write_example(tmp_path / f"{kind}{len(list(tmp_path.iterdir()))}", kind).parent
        for old, new in changes:
            [path] = (path for path in folder.iterdir() if path.suffix != ".c" and old in path.read_text())
            path.write_text(path.read_text().replace(old, new, 1))
        return pp.load(folder)

    return example
