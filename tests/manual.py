"""The manual's pages, and the commands, examples, links and tables in them."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.helpers import ROOT

_FENCE = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
_COMMAND = r"(?:fmri-run|make|python -m benchmarks|pip install)"


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def text(self):
        return self.path.read_text("utf-8")

    @cached_property
    def prose(self):
        return _FENCE.sub("", self.text)

    def blocks(self, language):
        """The fenced blocks, each with the file name that its `title` gives."""
        return [(title, code) for kind, title, code in _FENCE.findall(self.text) if kind == language]

    @property
    def commands(self):
        return [shlex.join(shlex.split(line, comments=True)) for line in self.command_lines]

    @property
    def command_lines(self):
        """Those on lines of their own, and those with arguments inside a sentence."""
        shell = "\n".join(code for kind in ("sh", "bash", "") for _, code in self.blocks(kind))
        text = re.sub(r"\\\n\s*", "", self.prose + "\n" + re.sub("(?m)^", "    ", shell))
        lines = re.findall(rf"(?m)^ {{4,}}({_COMMAND}(?: .*)?)$", text)
        spans = [span for span in self.spans if re.match(rf"{_COMMAND} ", span)]
        return lines + spans

    @property
    def spans(self):
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return re.findall(r"\]\((?!https?:)(\S+?)\)", re.sub(r"`[^`]+`", "", self.prose))

    @property
    def anchors(self):
        """As GitHub makes them."""
        headings = re.findall(r"(?m)^#+ (.*)", self.prose)
        return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]

    @property
    def key_rows(self):
        """The rows of the tables of keys, by their headings."""
        for table in re.findall(r"(?m)(?:^\|.*\n)+", self.prose):
            head, _, *rows = (re.split(r"\s*(?<!\\)\|\s*", line)[1:-1] for line in table.splitlines())
            if head[0].startswith(("Key", "Switch")):
                yield from (dict(zip(["Key", *head[1:]], row, strict=True)) for row in rows)


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]


def made_by(command):
    """The commands that make would run, once installed."""
    dry = ["make", "--dry-run", "--no-print-directory", "INSTALLED=", "TOOLS=", "VENV=venv"]
    done = subprocess.run([*dry, *shlex.split(command)[1:]], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return [shlex.join(shlex.split(line)) for line in re.findall(r"(?m)^venv/bin/(.*)", done.stdout)]
