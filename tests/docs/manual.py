"""Reads the manual: its pages, their blocks, and the statements of a shell block."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]

_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
# A line with its continuations, or a whole loop.
_STATEMENT = re.compile(r"^(?:while|for) (?s:.*?)^done$|^[^#\s](?:.*\\\n)*.*", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Example:
    """One shell statement, or a whole block in another language."""

    page: str
    line: int
    language: str
    text: str

    @property
    def file(self):
        """A block whose first line is a comment with a path is that file."""
        named = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.text)
        return named and named[1]

    def __str__(self):
        return f"{self.page}:{self.line}: {self.text.splitlines()[0]}"


def examples(page):
    """In order. Output and diagrams are left out."""
    source = (ROOT / page).read_text()
    for block in _FENCED.finditer(source):
        line, language, text = source.count("\n", 0, block.start()) + 2, block[2], textwrap.dedent(block[3])
        if language == "console":
            language, text = "sh", re.sub(r"^(?:\$ |.+)", "", text, flags=re.MULTILINE)
        if language == "sh":
            for statement in _STATEMENT.finditer(text):
                bare = re.sub(r" {2,}# .*", "", statement[0])
                yield Example(page, line + text.count("\n", 0, statement.start()), "sh", bare)
        elif language not in ("text", "mermaid"):
            yield Example(page, line, language, text)


def prose(page):
    return _FENCED.sub("", (ROOT / page).read_text())
