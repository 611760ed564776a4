"""Start a patch: a commit with its trailers, and a file for its test."""

import re

from maintain import REPOSITORY
from maintain.tree import Tree
from torch_patches.diff.mail import Message
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.names import meanings
from torch_patches.stack.series import load_own_series


PLACEHOLDER = "FILL IN"
_TEST = """\
# Owner(s): ["{owner}"]

from torch.testing._internal.common_utils import run_tests, TestCase


class Test{title}(TestCase):
    def test_{name}(self):
        self.fail("{placeholder}: compare with eager")


if __name__ == "__main__":
    run_tests()
"""
OWNERS = {
    "export": "oncall: export",
    "fx": "module: fx",
    "inductor": "module: inductor",
}


def check_snake_case(*names: str) -> None:
    for name in names:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise TorchPatchesError(f"the name {name!r} is not in snake_case.")


def start_patch(tree: Tree, topic_and_name: str, area: str) -> None:
    topic, _, name = topic_and_name.partition("/")
    patches = load_own_series()
    if not name or not (REPOSITORY / "docs" / "topics" / f"{topic}.md").is_file():
        topics = ", ".join(dict.fromkeys(patch.topic for patch in patches))
        raise TorchPatchesError(
            f"give TOPIC/NAME. The topics are: {topics}. For a new one, first write "
            "docs/topics/TOPIC.md."
        )
    check_snake_case(topic, name)
    if name in {*meanings(patches), *(commit.name for commit in tree.commits())}:
        raise TorchPatchesError(f"there is a patch or topic named {name} already.")
    test = f"test/patches/{topic}/test_{name}.py"
    tree.commit(
        Message(
            f"{PLACEHOLDER}: what the patch does, in the imperative",
            f"{PLACEHOLDER}: what was wrong, and why this is the fix.",
            (
                ("Symptom", f"{PLACEHOLDER}: what a user sees on stock torch"),
                ("Failure", f"{PLACEHOLDER}: silent, loud or missing"),
                ("Upstream", f"{PLACEHOLDER}: a URL, none found, or never: REASON"),
                ("Patch", topic_and_name),
            ),
        )
    )
    file = REPOSITORY / test
    if not file.exists():
        title = name.title().replace("_", "")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            _TEST.format(
                owner=OWNERS[area], title=title, name=name, placeholder=PLACEHOLDER
            )
        )
    print(f"Write the test in {test}.")
    print(f"Edit torch in {tree.folder}, then run there:")
    print("  git add --all && git commit --amend")
