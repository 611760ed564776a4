"""tools/benchmark.py. Nothing is timed."""

import shutil
import subprocess
import sys

import pytest
from toy import REPOSITORY, write_files


TOOLS = REPOSITORY / "tools"
BENCHMARK = '''"""Say a word."""

def add_arguments(parser):
    parser.add_argument("--word")

def run(arguments):
    print(arguments.word)
'''


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_only_the_chosen_benchmark_is_imported(tmp_path):
    (tmp_path / "tools").mkdir()
    runner = shutil.copy(TOOLS / "benchmark.py", tmp_path / "tools")
    modules = {
        "__init__.py": "",
        "say.py": BENCHMARK,
        "other.py": f"{BENCHMARK}\nraise ImportError\n",
        "helper.py": "def run(): pass\n",
    }
    write_files(tmp_path / "benchmarks", modules)
    assert run(runner, "say", "--word", "hello").stdout == "hello\n"
    listing = run(runner, "--help").stdout
    assert listing.count("Say a word.") == 2 and "helper" not in listing
    done = run(runner, "helper")
    assert done.returncode == 2 and "invalid choice" in done.stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("constants", "--rounds"),
        ("import", "--runs"),
        ("metadata", "--rounds"),
        ("passes", "--rounds --nodes --aoti"),
        ("served", "--variants --threads --turns --folder --chart"),
        ("split_cat", "--batch --threads --device --turns --nice --no-rivals"),
        ("split_cat_scaling", "pieces"),
    ],
)
def test_benchmarks_have_their_options(name, options):
    done = run(TOOLS / "benchmark.py", name, "--help")
    assert done.returncode == 0, done.stderr
    assert [option for option in options.split() if option not in done.stdout] == []


def test_a_ratio_pairs_the_rounds(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    from benchmarks.report import ratio

    assert ratio([1, 20, 300], [1, 10, 100]) == "2.00 (1.50 to 2.50)"
    assert ratio([3], [2]) == "1.50"
