import json

import nbformat
import pytest

from gpulab import syllabus
from labgpt.benchmarks import lessons
from labgpt.cli import main

WITH_EXPERIMENTS = [
    lesson.number
    for lesson in syllabus.shipped()
    if "gpulab.recorded(" in lesson.unsolved.read_text("utf-8")
]
# The kernel's stand-in for a GPU, and one figure.
MEASURE = """
import gpulab.recordings
gpulab.recordings.gpu, gpulab.recordings.hardware = lambda: True, lambda on_gpu: "a stand-in"
gpulab.recorded("11-sum", lambda: {"sums": [gpulab.bench(sum, [1], name="sum", seconds=0)]})
"""


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("GPULAB_NO_GPU", "1")


@pytest.fixture
def solved(tmp_path, monkeypatch):
    """Puts these cells in the place of lesson 11, and gives the folder for its recordings."""
    monkeypatch.setattr(syllabus, "SOLUTIONS", tmp_path)
    monkeypatch.setattr(lessons, "why_no_gpu", lambda: None)
    monkeypatch.setenv("GPULAB_RECORD", str(tmp_path / "saved"))

    def write(*cells):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        nbformat.write(notebook, syllabus.lesson(11).solved)
        return tmp_path / "saved"

    return write


@pytest.mark.parametrize("number", WITH_EXPERIMENTS)
def test_every_experiment_has_a_hopper_recording(capsys, number):
    assert main(["bench", "--recorded", "--json", f"lesson-{number}"]) == 0
    rows = json.loads(capsys.readouterr().out)["benchmarks"][f"lesson-{number}"]
    assert all(row["recorded"] for row in rows)
    assert rows or number in ("34", "36")  # these record losses and rates, which are no Timings
    files = syllabus.lesson(number).recordings.glob("*.json")
    cards = [json.loads(file.read_bytes())["hardware"] for file in files]
    assert any(card.startswith(("NVIDIA H100", "NVIDIA H200")) for card in cards)


def test_a_lesson_with_no_timings_says_where_its_results_are(capsys):
    assert main(["bench", "--recorded", "lesson-34"]) == 0
    out = capsys.readouterr().out
    assert "open its notebook" in out and "median" not in out


@pytest.mark.parametrize(
    "name, words",
    [("lesson-11", "add --recorded"), ("lesson-02", "no GPU experiment"), ("lesson-x", "00 to ")],
)
def test_what_cannot_run_gets_one_sentence(capsys, name, words):
    assert main(["bench", name]) == 1
    out, error = capsys.readouterr()
    assert out == "" and words in error and error.count("\n") == 1


def test_a_copy_without_solutions_says_so(solved, capsys):
    assert main(["bench", "lesson-11"]) == 1
    assert "clone of the repository" in capsys.readouterr().err


def test_the_notebooks_figures_are_shown_and_saved(solved, capfd):
    saved = solved(MEASURE, "import os; os.system('echo noise')")
    assert main(["bench", "lesson-11", "--json"]) == 0
    (row,) = json.loads(capfd.readouterr().out)["benchmarks"]["lesson-11"]
    assert (row["label"], row["note"], row["recorded"]) == ("sum", "11-sum", False)
    assert [path.name for path in saved.iterdir()] == ["11-sum.json"]


def test_a_notebook_that_stops_saves_nothing(solved, capsys):
    saved = solved(MEASURE, "1 / 0")
    assert main(["bench", "lesson-11"]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err and not saved.exists()
