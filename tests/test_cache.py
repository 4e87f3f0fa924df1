"""The cache is never needed for a result."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fmri_cli.core.cache import Cache
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress


def fetch(cache, number, made):
    def make():
        made.append(number)
        return {"values": np.full(1000, number, dtype=np.uint8)}

    assert cache.get(digest(number), make)["values"].tolist() == [number] * 1000


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:-1] + b"x", lambda b: b""])
def test_a_damaged_entry_is_made_again(damage):
    cache, made = Cache(Path("cache"), 1e9, Progress()), []
    fetch(cache, 1, made)
    fetch(cache, 1, made)
    (entry,) = Path("cache").rglob("*.entry")
    entry.write_bytes(damage(entry.read_bytes()))
    fetch(cache, 1, made)
    fetch(cache, 1, made)
    assert made == [1, 1]


def test_an_unwritable_cache_is_reported_once():
    notes, progress = [], Progress()
    progress.note = notes.append
    Path("cache").write_text("a file, not a folder")
    cache = Cache(Path("cache"), 1e9, progress)
    for number in range(3):
        fetch(cache, number, [])
    assert len(notes) == 1


def test_trimming_drops_what_was_used_longest_ago_and_nothing_foreign():
    Path("cache").mkdir()
    Path("cache/notes.txt").write_bytes(bytes(9000))
    for number in range(4):
        fetch(Cache(Path("cache"), 1e9, Progress()), number, [])
        os.utime(next(Path("cache").rglob(f"{digest(number)}*")), (number, number))
    cache, made = Cache(Path("cache"), 4500, Progress()), []
    fetch(cache, 0, made)
    fetch(cache, 4, made)
    cache.trim()
    for number in range(5):
        fetch(cache, number, made)
    assert made == [4, 1, 2]
    assert Path("cache/notes.txt").exists()


def test_a_large_cache_is_walked_only_when_it_is_nearly_full(monkeypatch):
    for number in range(2048):
        path = Path(f"cache/arrays/{number % 256:02x}/{number}.entry")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100))
    walked, scandir = [], os.scandir
    for limit, folders, left in [(300_000, 16, 2049), (200_000, 256, 1580)]:
        cache = Cache(Path("cache"), limit, Progress())
        fetch(cache, limit % 251, [])
        walked.clear()
        with monkeypatch.context() as patch:
            patch.setattr(os, "scandir", lambda folder: walked.append(folder) or scandir(folder))
            cache.trim()
            cache.trim()
        assert len(walked) == folders
        assert len(list(Path("cache").rglob("*.entry"))) == pytest.approx(left, abs=5)


WRITER = """
import itertools
from pathlib import Path
import numpy as np
from fmri_cli.core.cache import Cache
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress

cache = Cache(Path("cache"), 1e9, Progress())
for number in itertools.cycle(range(250)):
    entry = cache.get(digest(number), lambda: {"values": np.full(1000, number, np.uint8)})
    assert (entry["values"] == number).all()
    if number % 2:  # so that there is always something to write
        Path("cache/arrays", digest(number)[:2], digest(number) + ".entry").unlink(missing_ok=True)
    print(flush=True)
"""


def test_two_writers_and_a_kill_leave_only_whole_entries():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) for _ in range(2)]
    for writer in writers:
        assert writer.stdout.read(300) == b"\n" * 300
    for writer in writers:
        assert writer.poll() is None
        writer.kill()
        writer.communicate()
    present, made = {path.stem for path in Path("cache").rglob("*.entry")}, []
    for number in range(250):
        fetch(Cache(Path("cache"), 1e9, Progress()), number, made)
    assert len(present) >= 125
    assert present.isdisjoint(map(digest, made))
