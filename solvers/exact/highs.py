"""The one way in which the exact searches start HiGHS."""

from typing import Any

import highspy


def new_highs() -> Any:
    """Silent and on one thread. Searches share a process, and HiGHS refuses any thread count but the first it had."""
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    return highs
