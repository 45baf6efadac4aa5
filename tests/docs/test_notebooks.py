"""The notebooks run from top to bottom, draw their figures, and warn of nothing."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
pytestmark = pytest.mark.xdist_group("docs")


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@each_notebook
def test_a_notebook_is_stored_without_outputs_and_says_that_its_data_are_simulated(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook))
    assert "simulated" in notebook.cells[0].source


@each_notebook
def test_a_notebook_runs_and_draws(path, working_folder):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900).execute(cwd=working_folder)
    nbformat.write(notebook, working_folder / path.name)  # to look at after a failure

    for cell in code_cells(notebook):
        # Warnings and logged errors, the workers' too, arrive on standard error.
        assert [out.text for out in cell.outputs if out.get("name") == "stderr"] == []
        shown = [kind for out in cell.outputs for kind in out.get("data", {})]
        draws = ".plot" in cell.source or "_figure(" in cell.source
        assert shown.count("image/png") == draws, cell.source
        if ".run()" in cell.source:
            assert "validation  done" in "".join(out.get("text", "") for out in cell.outputs)
            assert "text/html" in shown
