"""HTML tables for display in a notebook. pandas escapes the cells."""

from collections.abc import Mapping

import pandas as pd


def as_html(figures: Mapping[str, object], table: pd.DataFrame | None = None) -> str:
    """Render named figures as a table, followed by at most ten rows of `table` if one is given."""
    cells = {name: f"{each:,.6g}" if isinstance(each, float) else str(each) for name, each in figures.items()}
    head = pd.Series(cells).to_frame().to_html(header=False)
    return head if table is None else head + table.to_html(index=False, max_rows=10, na_rep="")
