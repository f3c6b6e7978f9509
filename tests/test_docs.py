"""The manual agrees with the code: its reference is current, its links lead somewhere and its commands parse."""

import re
import runpy
import shlex
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from edgedet.core.schema import Schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))
COMMANDS = GENERATOR["commands"]()

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def blocks_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def spans_of(page, *kinds):
    return [span for block in blocks_of(page) for span in block.children or () if span.type in kinds]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    blocks, seen, anchors = blocks_of(page), Counter(), set()
    for place, block in enumerate(blocks):
        if block.type == "heading_open":
            title = "".join(span.content for span in blocks[place + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return anchors


def command_lines_of(page):
    """The words of each `edgedet` command in the page's shell blocks, up to any pipe or redirection."""
    for block in blocks_of(page):
        if block.type == "fence" and block.info in ("sh", "console"):
            prompt = r"\$ " if block.info == "console" else ""
            for line in re.findall(rf"^{prompt}(edgedet .*)", block.content.replace("\\\n", " "), re.MULTILINE):
                yield shlex.split(re.split(r" (?:\||>|&&|&$)", line)[0], comments=True)


def split_command(words):
    """The parser of the command that the words start with, or None, and the words after its name."""
    for length in (3, 2):
        if command := COMMANDS.get(" ".join(words[:length])):
            return command, words[length:]
    return None, words


def test_the_reference_is_current():
    committed = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert committed == GENERATOR["reference"](), "run `make docs`"


class HalfDescribed(Schema):
    stall: float = 3.0
    """Seconds with no frame."""
    retries: int = 2


def test_a_key_with_no_description_stops_the_generator():
    with pytest.raises(GENERATOR["UndescribedError"], match=r"HalfDescribed\.retries"):
        GENERATOR["_section_blocks"](HalfDescribed)


@each_page
def test_links_and_anchors_resolve(page):
    broken = []
    for span in spans_of(page, "link_open", "image"):
        link = span.attrs.get("href") or span.attrs["src"]
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    linked = {ROOT / span.attrs["href"].partition("#")[0] for span in spans_of(PAGES[0], "link_open")}
    assert not set(PAGES[1:]) - linked


@each_page
def test_commands_in_shell_blocks_parse(page):
    for words in command_lines_of(page):
        command, arguments = split_command(words)
        assert command, f"no such command: {words}"
        command.make_context(" ".join(words), arguments)  # checks options, values and what is required; runs nothing


@each_page
def test_options_quoted_in_the_text_exist(page):
    """Those in a span such as `edgedet eval --out` or `bench --tile`, which need not be a whole command."""
    unknown = []
    for span in spans_of(page, "code_inline"):
        command, arguments = split_command(["edgedet", *span.content.removeprefix("edgedet ").split()])
        if command:
            flags = {"--help"}.union(*(option.opts + option.secondary_opts for option in command.params))
            unknown += [f"{span.content}: {word}" for word in arguments if word.startswith("--") and word not in flags]
    assert not unknown


def test_the_readmes_commands_are_found():
    assert {"export", "bench", "predict"} <= {words[1] for words in command_lines_of(PAGES[0])}


def test_no_benchmark_hides_a_standard_module():
    """A script's folder comes first on the import path, so that would break every one of them."""
    assert not {script.stem for script in (ROOT / "benchmarks").glob("*.py")} & sys.stdlib_module_names
