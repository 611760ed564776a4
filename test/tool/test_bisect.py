"""``torch-patches bisect``, and the search behind it."""

import math
import signal
import time

import pytest
from hypothesis import given, settings, strategies as st
from toy import NEGATED

from torch_patches.bisect.minimize import culprits, fewest, whole, without
from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import Message
from torch_patches.stack.patch import Patch


def bisect(env, code, *options, **variables):
    done = env.command(
        "bisect", *options, "--", env.executable, "-c", code, **variables
    )
    assert not env.overlays.exists() and not list((env.root / "tmp").iterdir())
    return done


def series(requirements):
    return [
        Patch(f"p{n}", Message("").plus("Requires", *(f"p{r}" for r in required)), ())
        for n, required in enumerate(requirements)
    ]


@st.composite
def series_and_choices(draw):
    size = draw(st.integers(1, 80))
    patches = series(
        [
            draw(st.sets(st.integers(0, n - 1), max_size=1)) if n else ()
            for n in range(size)
        ]
    )
    return patches, draw(
        st.sets(st.sampled_from([p.name for p in patches]), min_size=1, max_size=3)
    )


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(series_and_choices())
def test_the_search_is_minimal_short_and_respects_requirements(case):
    patches, needed = case
    trials = []

    def holds(names):
        assert names == whole(patches, names)
        trials.append(names)
        return needed <= set(names)

    found = fewest(patches, holds)
    assert set(found) <= needed and whole(patches, found) == whole(patches, needed)
    assert len(trials) <= len(found) * (math.ceil(math.log2(len(patches))) + 1)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(series_and_choices())
def test_skipping_the_culprits_mends_it(case):
    patches, harmful = case
    groups = culprits(patches, lambda names: bool(harmful & set(names)))
    skipped = [name for (name,) in groups]
    assert set(skipped) <= harmful
    assert not harmful & {patch.name for patch in without(patches, skipped)}


def test_the_patch_that_makes_it_pass_comes_with_its_requirement(env):
    done = bisect(env, "from torch.extra.four import *; assert QUADRUPLED == 20")
    assert done.returncode == 0, done.stderr
    assert "passes with add_quadruple (requires fix_double)." in done.stdout
    assert "torch-patches export mails add_quadruple\n" in done.stdout


def test_two_patches_together(env):
    done = bisect(env, "import torch; assert torch.negate(torch.double(5)) == -10")
    assert "TORCH_PATCHES_ONLY=fix_double,fix_negate\n" in done.stdout


def test_the_patch_that_makes_it_fail(env):
    code = "import torch; assert torch.negate(5) == 5"
    done = bisect(env, code, TORCH_PATCHES_SKIP="add_quadruple")
    assert done.returncode == 0 and "fails with fix_negate." in done.stdout
    variable, _, value = done.stdout.split()[-1].partition("=")
    assert value == "add_quadruple,fix_negate"
    assert env.python(code, **{variable: value}).returncode == 0


def test_a_users_patch_keeps_the_lines_that_it_rests_on(env, tmp_path):
    mine = make_diff("torch/ops.py", NEGATED, NEGATED.replace("x * 2", "x * 3"))
    (tmp_path / "mine.diff").write_text(str(mine))
    assert env.command("add", tmp_path / "mine.diff").returncode == 0
    done = bisect(env, "import torch; assert torch.double(5) == 15")
    assert "passes with mine (requires fix_double" in done.stdout
    only = done.stdout.partition("TORCH_PATCHES_ONLY=")[2].split()[0]
    assert env.states(TORCH_PATCHES_ONLY=only)["mine"] == "applied"


def test_no_patch_is_blamed_where_no_overlay_can_be_built(env):
    (env.root / "tmp").chmod(0o777)
    done = bisect(env, "import torch")
    assert done.returncode == 2 and "Set TMPDIR" in done.stderr


@pytest.mark.parametrize(("status", "word"), [(0, "passes"), (3, "fails")])
def test_the_same_either_way(env, status, word):
    done = bisect(env, f"exit({status})")
    assert done.returncode == 1 and f"same either way: it {word}" in done.stdout


@pytest.mark.parametrize("first", [0, 1])
def test_flaky(env, first):
    code = f"f = open('runs', 'a'); n = f.tell(); f.write('.'); f.close(); exit((n + {first}) % 2)"
    done = bisect(env, code)
    assert done.returncode == 1 and "flaky" in done.stdout


def test_exit_125_steps_around_a_selection(env):
    code = (
        "import os, torch; only = os.environ['TORCH_PATCHES_ONLY']\n"
        "exit(125 if only == 'fix_double' else torch.{})"
    )
    assert "with fix_negate." in bisect(env, code.format("negate(5) > 0")).stdout
    done = bisect(env, code.format("double(5) != 10"))
    assert done.returncode == 1 and "apart: fix_double, add_quadruple" in done.stdout


def test_errors(env):
    for done, cause in (
        (bisect(env, "exit(130)"), "exit 130"),
        (bisect(env, "pass", TORCH_PATCHES="0"), "TORCH_PATCHES=0"),
        (env.command("bisect", "--", "no-such-program"), "cannot run no-such-program"),
        (env.command("bisect"), "name a command"),
    ):
        assert done.returncode == 2 and cause in done.stderr


def test_no_overlay_is_left_when_it_is_stopped(env):
    code = "import time, torch\nif torch.double(5) == 10: open('ready', 'w'); time.sleep(99)"
    process = env.start("-m", "torch_patches", "bisect", env.executable, "-c", code)
    while not (env.root / "ready").exists():
        assert process.poll() is None
        time.sleep(0.05)
    assert list((env.root / "tmp").glob("*/*/torch"))
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=60)
    assert not list((env.root / "tmp").iterdir())
