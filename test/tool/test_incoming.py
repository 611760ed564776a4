"""The reader of other people's patches, fuzzed."""

import difflib

from hypothesis import assume, given, settings, strategies as st

from torch_patches.diff.matching import apply_diffs, Mismatch
from torch_patches.errors import TorchPatchesError
from torch_patches.user.incoming import read_incoming_patch


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)
PATH = "torch/f.py"
# Blank lines among distinct ones, so that every hunk has one place.
BEFORE = [f"line {n}\n" if n % 3 else "\n" for n in range(1, 31)]
SAVED_AS = {
    "as it is": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank context stripped": lambda text: "".join(
        f"{line.rstrip()}\n" for line in text.splitlines()
    ).encode(),
    "blank end stripped": lambda text: f"{text.rstrip()}\n".encode(),
}


@st.composite
def patches(draw):
    """The text of a patch in one of three styles, and what it makes of BEFORE."""
    after = list(BEFORE)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(after)))
        added = draw(
            st.lists(st.sampled_from(["new\n", "\n", "-- x\n", "é\n"]), max_size=2)
        )
        after[start : start + draw(st.integers(0, 2))] = added
    assume(after != BEFORE)
    lines = list(difflib.unified_diff(BEFORE, after, f"a/{PATH}", f"b/{PATH}"))
    plus, minus = (sum(line[0] == sign for line in lines[2:]) for sign in "+-")
    plain = "".join(lines)
    git = f"diff --git a/{PATH} b/{PATH}\nindex 1234567..89abcde 100644\n{plain}"
    mail = (
        f"From {'a' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Fix\n\n- a list\n---\n"
        f" 1 file changed, {plus} insertions(+), {minus} deletions(-)\n\n{git}-- \n2.39.5\n\n"
    )
    return draw(st.sampled_from([plain, git, mail])), "".join(after)


def result_of(content):
    diffs = [change.diff for change in read_incoming_patch(content).changes]
    return apply_diffs(diffs, {PATH: "".join(BEFORE)}.get)


@seeded
@given(patches(), st.sampled_from(list(SAVED_AS)))
def test_every_way_of_saving_reads_alike(patch, way):
    text, after = patch
    assert result_of(SAVED_AS[way](text)) == {PATH: after}


@seeded
@given(patches(), st.data())
def test_a_cut_patch_is_refused_or_has_lost_nothing(patch, data):
    text, after = patch
    # Without a summary, a cut between two hunks leaves a valid patch.
    start = 0 if text.startswith("From") else text.rindex("\n@@ -") + 2
    cut = text[: data.draw(st.integers(start, len(text)))]
    try:
        result = result_of(cut.encode())
    except (TorchPatchesError, Mismatch):
        return
    assert result == {PATH: after}


SCRAPS = [
    "../",
    "/",
    "/dev/null",
    "\\",
    "@@ -1 +1 @@\n",
    "--- ",
    "+++ ",
    "\n",
    "\r",
    '"',
    "diff --git ",
    "rename from x\n",
    "GIT binary patch\n",
    "\\ No newline at end of file\n",
]


@seeded
@given(patches(), st.data())
def test_a_mangled_patch_never_crashes_or_leaves_torch(patch, data):
    content = patch[0].encode()
    scraps = st.sampled_from(SCRAPS).map(str.encode) | st.binary(max_size=3)
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(content)))
        rest = content[start + data.draw(st.integers(0, 12)) :]
        content = content[:start] + data.draw(scraps) + rest
    try:
        result = result_of(content)
    except (TorchPatchesError, Mismatch):
        return
    assert all(p.startswith("torch/") and ".." not in p.split("/") for p in result)
