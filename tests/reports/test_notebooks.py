from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "reports").glob("*.ipynb"))
# Run after the last cell: what each notebook's text says of its results.
CLAIMS = {
    "1": "result.gap < 0.1 and simulations['follow'].deadlines_met < simulations['tracker'].deadlines_met",
    "2": "table['valid'].all() and len(front.to_frame()) > 1",
    "3": "table['valid'].all() and pp.paired(table).loc['easy', 'difference'] > 0",
    "4": "table['valid'].all() and table.groupby('study')['cost'].nunique().min() > 1",
    "5": "abs(fit['tau_s'] - 60) < 3 and replays['fitted']['valid'] and not replays['assumed']['valid']",
    "6": "limited.gap < 1e-5 and in_use['with it'].max() == 2 < in_use.max(axis=None) and limited.value > free.value",
}


@pytest.mark.usefixtures("_compiled")
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_from_a_clean_kernel_and_shows_tables_and_pictures(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {CLAIMS[path.name[0]]}"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())}
    assert {"text/html", "image/png"} <= shown
