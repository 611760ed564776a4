"""Which form of a patch applies, and when a patch counts as upstream."""

from types import SimpleNamespace

import pytest

from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import Message
from torch_patches.stack.patch import Backport, Patch
from torch_patches.stack.plan import make_plan
from torch_patches.stack.settings import Settings


def edit(path, before, after):
    return make_diff(path, f"top\n{before}\nend\n", f"top\n{after}\nend\n")


def plan(patches, release, **middles):
    files = {path: f"top\n{middle}\nend\n" for path, middle in middles.items()}
    return make_plan(
        patches, SimpleNamespace(release=release, read=files.get), Settings()
    )


def replacing(*diffs, omit=()):
    return Backport(dict.fromkeys([*(diff.path for diff in diffs), *omit], ""), diffs)


def test_a_patch_goes_in_whole_or_not_at_all():
    patch = Patch("p", Message("P"), (edit("a", "1", "2"), edit("b", "1", "2")))
    result = plan([patch], (2, 16), a="1", b="changed")
    assert (result.outcomes[0].state, result.files) == ("conflict", {})


@pytest.mark.parametrize(
    ("release", "found", "expected"),
    [
        ((2, 16), "new", "main"),
        ((2, 14), "new", "for 2.14"),  # though the main patch fits as text
        ((2, 13), "new", "for 2.14"),
        ((2, 11), "old", "for 2.12"),
        ((2, 17), "old", "for 2.12"),  # a nightly that has reverted a change
    ],
)
def test_choice_of_backport(release, found, expected):
    backports = {
        (2, 14): replacing(edit("a", "new", "for 2.14")),
        (2, 12): replacing(edit("a", "old", "for 2.12")),
    }
    patch = Patch("p", Message("P"), (edit("a", "new", "main"),), backports)
    assert plan([patch], release, a=found).files == {"a": f"top\n{expected}\nend\n"}


def test_a_backport_that_omits_a_file_is_no_fallback():
    diffs = edit("a", "1", "2"), edit("b", "1", "2")
    patch = Patch("p", Message("P"), diffs, {(2, 11): replacing(omit=["b"])})
    assert plan([patch], (2, 11), a="1", b="other").outcomes[0].state == "applied"
    assert plan([patch], (2, 17), a="1", b="other").outcomes[0].state == "conflict"


@pytest.mark.parametrize(
    ("release", "found", "b", "expected"),
    [
        ((2, 16), "new", "a feature", "main"),
        ((2, 14), "new", "a feature", "for 2.14"),
        ((2, 12), "old", "none", "for 2.12"),
        ((2, 14), "new", "none", None),
        ((2, 12), "new", "none", None),  # the newer forms fit as text
        ((2, 17), "old", "none", None),  # so does the older one
    ],
)
def test_a_form_applies_only_where_torch_has_what_it_needs(release, found, b, expected):
    backports = {
        (2, 14): replacing(edit("a", "new", "for 2.14")),
        (2, 12): replacing(edit("a", "old", "for 2.12")),
    }
    message = Message("P").plus("Needs", "2.13 b a feature")
    patch = Patch("p", message, (edit("a", "new", "main"),), backports)
    result = plan([patch], release, a=found, b=b)
    assert result.files == ({"a": f"top\n{expected}\nend\n"} if expected else {})
    assert result.outcomes[0].left_out == (expected is None)


def test_an_unmet_need_is_named():
    message = Message("P").plus("Needs", "2.13 b a feature")
    result = plan([Patch("p", message, (edit("a", "1", "2"),))], (2, 16), a="1")
    assert "b: lacks `a feature`" in result.outcomes[0].reason
    assert "b" in result.inputs


def test_patches_that_edit_the_same_line_are_both_seen_upstream():
    first = Patch("first", Message("P"), (edit("a", "1", "2"),))
    second = Patch("second", Message("P"), (edit("a", "2", "3"),))
    states = lambda a: [o.state for o in plan([first, second], (2, 16), a=a).outcomes]
    assert states("1") == ["applied", "applied"]
    assert states("2") == ["upstream", "applied"]
    assert states("3") == ["upstream", "upstream"]
