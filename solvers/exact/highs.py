"""The one way in which the exact searches start HiGHS."""

from typing import Any

import highspy


def new_highs() -> Any:
    """Return a HiGHS instance that is silent and uses one thread.

    Searches share a process, and HiGHS refuses any thread count but the first that it had there.
    """
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    return highs
