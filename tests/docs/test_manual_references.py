"""Whatever the manual's text points to exists: pages, headings, commands, flags and attributes."""

import re

import click
import pytest

from flexiq_redis import Job, Queue, Run, Task, testing
from flexiq_redis.cli import main
from tests.docs.manual import PAGES, ROOT, prose

READMES = sorted(
    str(path.relative_to(ROOT)) for pattern in ("examples/*/*.md", "benchmarks/*.md") for path in ROOT.glob(pattern)
)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def our_code(page):
    """A page's inline code. One that compares us with others has ours in the last column of its tables."""
    text = prose(page)
    if page in ("docs/other-clis.md", "docs/from-celery.md"):
        ours = re.findall(r"^\|.*\| (?:Here|flexiq-redis) \|\n((?:\|.*\n)+)", text, re.MULTILINE)
        text = "\n".join(row.rsplit(" | ", 1)[-1] for row in "".join(ours).splitlines())
    return re.findall(r"`([^`]+)`", text)


def below(command):
    yield command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from below(command.get_command(None, name))


def flags(*commands):
    return {"--help"} | {flag for one in commands for param in one.params for flag in param.opts + param.secondary_opts}


@pytest.mark.parametrize("page", [*PAGES, *READMES, "CHANGELOG.md"])
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)) if not resolves(link)] == []


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in prose("README.md")] == []


def test_the_command_lines_page_lists_every_command():
    assert set(main.list_commands(None)) - set(our_code("docs/cli.md")) == set()


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_in_the_text_exist(page):
    wrong = []
    for code in our_code(page):
        command, words = main, code.removeprefix("flexiq-redis ").split()
        if not (code.startswith("flexiq-redis ") or words[0] in main.list_commands(None)):
            continue
        while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
            command = command.get_command(None, words.pop(0))
        if command is None or not set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", code)) <= flags(*below(command)):
            wrong.append(code)
    assert wrong == []


@pytest.mark.parametrize("page", [page for page in PAGES if page not in ("docs/production.md", "docs/performance.md")])
def test_flags_named_alone_exist(page):
    """The pages left out also name the flags of Docker, the chaos run and the benchmarks."""
    named = {flag[1] for code in our_code(page) if (flag := re.match(r"(--[a-z-]*[a-z])( |$)", code))}
    assert named - flags(*below(main)) - {"--x", "--x-ms"} == set()


@pytest.mark.parametrize("page", PAGES)
def test_attributes_in_the_text_exist(page):
    roots = {"queue": Queue(), "job": Job, "run": Run, "task": Task, "f": Task, "testing": testing}

    def exists(found, name, *rest):
        return hasattr(found, name) and (not rest or exists(getattr(found, name), *rest))

    paths = [path[1].split(".") for code in our_code(page) if (path := re.match(r"@?(\w+(\.\w+)+)", code))]
    assert [".".join(path) for path in paths if path[0] in roots and not exists(roots[path[0]], *path[1:])] == []
