"""The differ and the matcher, on generated files."""

import pytest
from hypothesis import given, settings, strategies as st

from torch_patches.diff.compare import make_diff
from torch_patches.diff.matching import apply_diff, apply_diffs, Mismatch
from torch_patches.diff.unified import FileDiff, Hunk, parse_diffs


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
# Few distinct lines, so that blocks repeat; some look like a diff's own syntax.
LINES = ["a\n", "b\n", "c\n", "\n", "    pass\n", "-- a\n", "++ b\n", "@@\n", "é\f\n"]
lines = st.lists(st.sampled_from(LINES), max_size=25)
texts = st.builds(
    lambda body, end: "".join(body) + end, lines, st.sampled_from(["", "z"])
)
contexts = st.integers(1, 3)


@st.composite
def edited(draw):
    """A text and a few local edits to it, or two unrelated texts."""
    before = draw(texts)
    after = before.splitlines(keepends=True)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(after)))
        after[start : start + draw(st.integers(0, 2))] = draw(lines)[:2]
    return before, draw(st.just("".join(after)) | texts)


@seeded
@given(edited(), contexts)
def test_apply_then_reverse_is_the_identity(pair, context):
    before, after = pair
    diff = make_diff("f.py", before, after, context)
    assert apply_diff(diff, before) == after
    assert apply_diff(diff.reversed(), after) == before


@seeded
@given(st.tuples(st.none(), texts) | st.tuples(texts, st.none()) | edited(), contexts)
def test_a_diff_survives_its_text_form(pair, context):
    diff = make_diff("f.py", *pair, context)
    assert parse_diffs(str(diff)) == (diff,)
    assert apply_diff(diff, pair[0]) == pair[1]


@seeded
@given(edited(), contexts)
def test_a_diff_never_applies_twice(pair, context):
    before, after = pair
    diff = make_diff("f.py", before, after, context)
    if before != after:
        with pytest.raises(Mismatch):
            apply_diff(diff, after)


@seeded
@given(edited(), contexts, lines, st.booleans())
def test_a_repeated_block_is_never_guessed_at(pair, context, gap, copy_first):
    before, after = (f"{text}\n" for text in pair)
    diff = make_diff("f.py", before, after, context)
    for hunk in diff.hunks:
        parts = [before, "".join(gap), "".join(hunk.before)]
        with pytest.raises(Mismatch, match="places"):
            apply_diff(diff, "".join(parts[::-1] if copy_first else parts))


@seeded
@given(edited(), contexts, st.integers(0, 50))
def test_any_offset_and_line_ending(pair, context, offset):
    before, after = (f"first\n{text}\n" for text in pair)
    diff = make_diff("f.py", before, after, context)
    moved = lambda text: ("# new\n" * offset + text).replace("\n", "\r\n")
    assert apply_diff(diff, moved(before)) == moved(after)


def test_a_match_must_be_whole_lines():
    diff = make_diff("f.py", "a = 1\nb = 2\n", "a = 1\nb = 3\n")
    with pytest.raises(Mismatch, match="does not match"):
        apply_diff(diff, "data = 1\nb = 2\n")


def test_hunks_may_not_overlap():
    hunks = Hunk((" a\n", "-b\n", "+x\n")), Hunk(("-b\n", "+y\n", " c\n"))
    with pytest.raises(Mismatch, match="overlaps"):
        apply_diff(FileDiff("f.py", hunks), "a\nb\nc\n")


def test_a_new_file_never_replaces_one():
    with pytest.raises(Mismatch, match="exists already"):
        apply_diffs([FileDiff.creating("f.py", "a\n")], {"f.py": "b\n"}.get)
