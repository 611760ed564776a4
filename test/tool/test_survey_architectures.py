"""tools/survey_architectures.py, on an architecture that is quickly refused."""

import pytest

from torch_patches.checker.report import Cell, Report


pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tools_on_path")]


pytest.importorskip("transformers")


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


def test_table_counts_and_explains(tmp_path):
    from architectures.table import MARKER, write_table

    def report(*cell, **more):
        return Report("Model", {"export": Cell("right"), "module": Cell(*cell), **more})

    right, loop = report("right"), report("refused", "Constraints violated")
    compiled = report("right", aoti=Cell("right"))
    stock = {"bert": right, "gpt2": report("WRONG"), "t5": right, "rwkv": loop}
    narrow = report("narrow", "a | b", aoti=Cell("narrow", "a | b"))
    series = {"bert": compiled, "gpt2": compiled, "t5": narrow, "rwkv": loop}
    page = tmp_path / "page.md"
    page.write_text(f"Prose\n{MARKER}stale\n")
    write_table(page, stock, series, {"torch": "2.16.0"})
    table, causes = page.read_text(encoding="utf-8").split("### ")
    assert table.startswith("Prose\n") and "stale" not in table
    assert "2 work on stock and 2 with the series. With the series, 2 work" in table
    assert "wrong result in 1 on stock, and in 0 with the series" in table
    assert "| `gpt2` | WRONG | works | works |" in table
    assert "| `t5` | works | narrow | narrow |" in table
    assert "| `t5` | `a \\| b` |" in causes
    assert "`rwkv`" in causes and "a Python loop over the sequence" in causes
