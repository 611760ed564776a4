"""`prove.py --together` and `--unseen`, and tests that take their process down."""

import json

import pytest
from test_maintain import edit, Project
from toy import CHECKS, DOUBLED, git, NEGATED, OPS, TOPICS, write_files


pytestmark = pytest.mark.slow


FIXES, NOT_NEEDED, BROKEN = "fixes a fault", "no longer needed", "broken here"
KILL = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def write_test(project, name, text):
    imports = "import atexit, os, signal, time, unittest, pytest, torch\n"
    write_files(
        project.folder, {f"test/patches/{TOPICS[name]}/test_{name}.py": imports + text}
    )


def prove(project, *arguments, **options):
    report = project.tool("prove.py", "--format=json", *arguments, **options)
    return json.loads(report)["patches"]


def verdicts(project, *arguments, **options):
    return [patch["verdict"] for patch in prove(project, *arguments, **options)]


@pytest.mark.parametrize(
    ("ops", "expected", "status"),
    [
        (DOUBLED, [NOT_NEEDED, FIXES, FIXES], 0),
        (OPS + "negate = abs\n", [FIXES, FIXES, BROKEN], 1),
        (OPS.replace("x + 2", "x + 3"), ["does not apply"] * 2 + [FIXES], 1),
    ],
    ids=["not needed", "broken", "misfit"],
)
def test_together_gives_the_same_report(project, ops, expected, status):
    options = {"torch": project.release("2.17.0", ops), "status": status}
    together = prove(project, "--together", "-j2", **options)
    assert [patch["verdict"] for patch in together] == expected
    assert together == prove(project, **options)


def test_together_takes_two_processes_and_repeats_only_the_failure(project):
    log = project.root / "log"
    text = f"""
@pytest.mark.parametrize("x", [2, 5, 6])
def test_it(x):
    with open({str(log)!r}, "a") as log:
        print(x, os.getpid(), file=log)
    assert torch.%s
"""
    write_test(project, "fix_double", text % "double(x) == 2 * x")
    write_test(project, "fix_negate", text % "negate(x) == -x")
    project.tool("prove.py", "--together", "--record")
    cases, processes = zip(*map(str.split, log.read_text().splitlines()))
    assert cases == ("2", "5", "2", "5", "2")
    assert len(set(processes[:3])) == len(set(processes[3:])) == 1
    project.tool("prove.py", "--together", "--check")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"def test_it():\n    WRONG and {KILL}", "test_it: killed by signal 9"),
        ("def test_it():\n    WRONG and os._exit(0)", "test_it: exit code 0"),
        (f"WRONG and {KILL}\ndef test_it(): pass", "killed by signal 9"),
        (
            f"WRONG and atexit.register(lambda: {KILL})\ndef test_it(): pass",
            "killed by signal 9",
        ),
        ("assert not WRONG, 'at the top'\ndef test_it(): pass", "at the top"),
        (
            "class Test(unittest.TestCase):\n    def test_it(self):\n"
            "        with self.subTest():\n            assert not WRONG, 'inside'",
            "inside",
        ),
    ],
    ids=["signal", "exit", "crash in import", "crash at exit", "import", "subtest"],
)
def test_together_blames_only_the_file_at_fault(project, text, cause):
    write_test(project, "add_quadruple", f"WRONG = torch.double(5) != 10\n{text}\n")
    write_test(project, "fix_negate", "def test_it(): pass\n")
    proofs = prove(project, "--together")
    assert [proof["verdict"] for proof in proofs] == [FIXES, FIXES, NOT_NEEDED]
    assert cause in proofs[1]["detail"] and "7 == 10" in proofs[0]["detail"]


def test_together_goes_on_past_a_test_that_hangs_with_the_series(project):
    edit(project.package / "prove/runs.py", "_TEST = 1200", "_TEST = 8")
    hang = "def test_it():\n    assert torch.double(5) == 10\n    time.sleep(600)\n"
    write_test(project, "fix_double", hang)
    proofs = prove(project, "--together", status=1)
    assert [proof["verdict"] for proof in proofs] == [BROKEN, FIXES, FIXES]
    assert "no end after 8 s" in proofs[0]["detail"]


def test_together_does_not_credit_a_patch_that_upstream_took(project):
    write_test(project, "fix_negate", CHECKS["fix_double"])
    torch = project.release("2.17.0", OPS.replace("abs(x)", "-x"))
    assert verdicts(project, "fix_negate", "--together", torch=torch) == [NOT_NEEDED]


def backport_negate(project, change):
    """A release on which fix_negate has a backport. Its main patch then changes."""
    old = project.release("2.13.0", OPS)
    project.series("checkout", project.tree, "--torch", old)
    (project.tree / "torch/ops.py").write_text(NEGATED.replace("-x", "0 - x"))
    git(project.tree, "commit", "-qa", "--amend", "--no-edit")
    project.series("write", project.tree)
    edit(project.package / "data/patches/signs/fix_negate.patch", *change)
    return old


def test_unseen_fails_where_the_main_patch_fits_and_is_broken(project):
    old = backport_negate(project, ("= -x", "= newer(x)"))
    unseen = verdicts(project, "--together", "--unseen", torch=old, status=1)
    assert unseen == [FIXES, FIXES, BROKEN]
    assert not (project.package / "data/proofs.json").exists()

    both = "--together", "--unseen", "--record"
    assert verdicts(project, *both, torch=old, status=1) == [FIXES] * 3
    records = json.loads((project.package / "data/proofs.json").read_text())
    assert [record["verdicts"] for record in records.values()] == [{"2.13": FIXES}] * 3


def test_unseen_lets_a_patch_drop_out(project):
    old = backport_negate(project, ("= abs(x)", "= newer(x)"))
    unseen = verdicts(project, "--together", "--unseen", torch=old)
    assert unseen == [FIXES, FIXES, "does not apply"]
    project.tool("prove.py", "--together", "--unseen", "--record", torch=old)
