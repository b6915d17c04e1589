"""The commands and links in the documentation."""

import re
import shlex
from pathlib import Path

import pytest

from tests import generate

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [REPOSITORY_ROOT / "README.md", REPOSITORY_ROOT / "CHANGELOG.md", *REPOSITORY_ROOT.glob("docs/*.md")]


def read_heading_anchors(page_path):
    headings = re.findall(r"^#+ (.*)", page_path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page_name", ["README.md", "docs/tutorial.md"])
def test_documented_commands_succeed(tmp_path, run_wsseg, page_name):
    generate.write_directory_dataset(tmp_path / "DATA")
    code_blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY_ROOT / page_name).read_text("utf-8"), re.DOTALL)
    command_lines = [line for code_block in code_blocks for line in code_block.splitlines()]
    assert len(command_lines) >= 4
    for line in command_lines:
        program, *arguments = shlex.split(re.sub(r"--minutes \d+", "--steps 4", line), comments=True)
        assert program == "wsseg"
        run_wsseg(*arguments)


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve_to_files_and_headings(page_path):
    for relative_path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page_path.read_text("utf-8")):
        if relative_path.startswith("https://"):  # the tests have no network
            continue
        target_path = page_path.parent / relative_path if relative_path else page_path
        assert target_path.exists(), relative_path
        if anchor:
            assert anchor in read_heading_anchors(target_path), f"{relative_path}#{anchor}"
