"""What tests share: the location of the reference data, how thorough a run is, and the text of a page."""

import os
import re
from html import unescape
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("PULSEPLAN_SHARED", Path(__file__).parents[2] / "shared"))

needs_shared = pytest.mark.skipif(
    not (SHARED / "campaigns").is_dir(), reason="the reference data is absent; set PULSEPLAN_SHARED to its folder"
)

IS_THOROUGH = bool(os.environ.get("PULSEPLAN_THOROUGH"))
thorough_only = pytest.mark.skipif(not IS_THOROUGH, reason="it is slow; set PULSEPLAN_THOROUGH=1")


def some(seeds, count):
    """The first so many, or in a thorough run all."""
    return seeds if IS_THOROUGH else seeds[:count]


def page_text(page):
    """The text of an HTML page, with single spaces."""
    return unescape(" ".join(re.sub(r"<style>.*</style>|<script.*</script>|<[^>]*>", " ", page, flags=re.S).split()))
