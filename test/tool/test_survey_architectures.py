"""tools/survey_architectures.py, on an architecture that is quickly refused."""

import pytest
from toy import REPOSITORY

from torch_patches.checker.report import Cell, Report


pytestmark = pytest.mark.slow


pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def tools_on_path(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tools")


def test_survey_resumes(tmp_path, monkeypatch, capsys):
    from survey_architectures import main

    arguments = ["rwkv", "--side", "stock", "--state", str(tmp_path)]
    monkeypatch.setattr("sys.argv", ["survey_architectures.py", *arguments])
    assert main() == 0
    assert "export refused: UserError: Constraints violated" in capsys.readouterr().out
    (result,) = tmp_path.glob("stock-*/rwkv.json")
    result.write_text(result.read_text().replace("Constraints violated", "As recorded"))
    assert main() == 0
    assert "As recorded" in capsys.readouterr().out


def test_table_sorts_by_outcome(tmp_path):
    from architectures.table import MARKER, write_table

    def report(*cell):
        return Report("Model", {"export": Cell("right"), "module": Cell(*cell)})

    right, loop = report("right"), report("refused", "Constraints violated")
    stock = {"bert": right, "gpt2": report("WRONG", "a | b"), "t5": right, "rwkv": loop}
    series = {"bert": right, "gpt2": right, "t5": loop, "rwkv": loop}
    page = tmp_path / "page.md"
    page.write_text(f"Prose\n{MARKER}stale\n")
    write_table(page, stock, series, {"torch": "2.16.0"})
    head, both, gained, lost, neither = page.read_text().split("### ")
    assert head.startswith("Prose\n") and "stale" not in head
    assert "wrong result in 1 on stock, and in 0 with the series" in head
    assert both.startswith("Works on both (1)") and "`bert`" in both
    assert "| `gpt2` | transformers | text | `module WRONG`. `a \\| b` |" in gained
    assert "`t5`" in lost and "`Constraints violated`" in lost
    assert "`rwkv`" in neither and "a Python loop over the sequence" in neither
