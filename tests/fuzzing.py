"""Damaging valid files in many ways, and trying each in a process with little time and memory."""

import gzip
import io
import math
import multiprocessing
import re
import resource
import signal
import struct
import traceback
import warnings
import zipfile

import psutil

from fmri_cli.core.errors import UserError

SECONDS, BYTES = 20, 1_000_000_000  # of processor time for a case, and of further memory
WORDS = [
    *re.split(b" ", b"0 -1 1.5 1e999 -inf nan n/a true null [] {} {atlas} .. \0 \xff \xc3"),
    *(bytes([mark]) for mark in b"\"'#%,;|./\\-+=(*~ \t\n\r"),
    *(b"", b"\r\n", b"9" * 400, b"1e99999999999", b"1e38", b"x" * 5000, b"[" * 5000),
    *(text.encode() for text in ("é" * 150, "²", "٣", "\ufeff", "\u2028", "\x85", "\N{MINUS SIGN}1")),
]
FIELDS = [
    *(struct.pack("<B", value) for value in (0, 1, 8, 14, 255)),
    *(struct.pack("<h", value) for value in (0, -1, 2**15 - 1)),
    *(struct.pack("<i", value) for value in (0, -1, 2**31 - 1, -(2**31))),
    *(struct.pack("<f", value) for value in (math.nan, math.inf, 3e38)),
]


def text(content, random):
    """Change cells, whole columns and lines."""
    lines = [re.split(rb"([\t,; :])", line) for line in content.splitlines()] or [[b""]]
    for _ in range(random.randint(1, 3)):
        row = random.choice([0, len(lines) - 1, random.randrange(len(lines))])
        column, word = random.randrange(0, len(lines[row]) or 1, 2), random.choice(WORDS)
        match random.randrange(8):
            case 0 | 1:
                lines[row][column : column + 1] = [word]
            case 2:
                lines[row].insert(column, word)
            case 3:
                lines[1:] = [[*line[:column], word, *line[column + 1 :]] for line in lines[1:]]
            case 4:
                lines = [line[:column] + line[column + 2 :] for line in lines]
            case 5:
                lines.insert(row, list(random.choice(lines)))
            case 6:
                lines = lines[: row + 1]
            case 7:
                lines[row][column : column + 1] = random.choice(lines)[column : column + 1]
    joined = b"".join(b"".join(line) + b"\n" for line in lines)
    return joined[: random.randint(0, len(joined))] if random.random() < 0.1 else joined


def binary(content, random):
    """Overwrite fields, mostly of the header, with the values that break sizes."""
    content = bytearray(content)
    for _ in range(random.randint(1, 3)):
        field = random.choice([*FIELDS, random.randbytes(2)])
        span = min(len(content), random.choice([128, 352, 1000, len(content)]))
        start = random.randrange(0, span, len(field))
        content[start : start + len(field)] = field
    return bytes(content[: random.randint(0, len(content))] if random.random() < 0.1 else content)


def markup(content, random):
    """Change an attribute or a value, or drop an element."""
    found = random.choice(list(re.finditer(rb'(?<==")[^"]*|(?<=>)[^<]+|<(\w+)[^>]*>[^<]*</\1>', content)))
    word = random.choice([*WORDS, b"XFD1048576", b"999999999", b"A1", b"s", b"b", b"e", b"d"])
    return content[: found.start()] + word + content[found.end() :]


def rezipped(content, change):
    """`change` takes a member's name and content."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file := io.BytesIO(), "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return file.getvalue()


def damaged(content, random):
    """Mostly inside any packing, whose checksum would otherwise catch it all."""
    if random.random() < 0.1:
        return binary(content, random)
    if content.startswith(b"\x1f\x8b"):
        return gzip.compress(damaged(gzip.decompress(content), random), 1)
    if content.startswith(b"PK"):
        part = random.choice(["sheet1.xml", "sheet1.xml", "workbook.xml", "styles.xml"])
        return rezipped(content, lambda name, xml: markup(xml, random) if name.endswith(part) else xml)
    if b"<CIFTI" in content and random.random() < 0.5:
        return markup(content, random)
    return (binary if b"\0" in content else text)(content, random)


def outcomes(cases, attempt):
    """For each case: `ok`, `refused: <message>`, or `failed: <how>`."""
    found, context = [], multiprocessing.get_context("fork")
    while len(found) < len(cases):
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=_try_all, args=(cases[len(found) :], attempt, writer))
        process.start()
        writer.close()
        try:
            while True:
                found.append(reader.recv())
        except EOFError:
            process.join()
        if process.exitcode:
            found.append(f"failed: the process ended with status {process.exitcode}")
    return found


def _try_all(cases, attempt, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for case in cases:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", RuntimeWarning)
            try:
                attempt(case)
                outcome = "ok"
            except UserError as error:
                exhausted = re.search("MemoryError|Unable to allocate", str(error))
                outcome = f"{'failed' if exhausted else 'refused'}: {error}"
            except Exception as error:
                frames = [f for f in traceback.extract_tb(error.__traceback__) if "fmri_cli" in f.filename]
                outcome = f"failed: {type(error).__name__} in {frames[-1:]}: {error}"
        ours = [w for w in warned if w.category is RuntimeWarning and "fmri_cli" in w.filename]
        pipe.send(f"failed: {ours[0].message} in {ours[0].filename}:{ours[0].lineno}" if ours else outcome)
