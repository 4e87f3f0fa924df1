"""Running something in a forked process whose file operations fail. Root gets no way around these."""

import errno
import io
import itertools
import multiprocessing
import os
import resource
import signal
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from fmri_cli.core.files import PARTIAL
from fmri_cli.messages import EXPLAINED, explain

FORK = multiprocessing.get_context("fork")
KILLED = -signal.SIGKILL


class Forked:
    """`faults` are called first. `work` may return an exit status; an error is handled as the command's."""

    def __init__(self, work, *faults):
        self._said, line = FORK.Pipe(duplex=False)
        self.process = FORK.Process(target=self._run, args=(work, faults, line))
        self.process.start()
        line.close()

    @staticmethod
    def _run(work, faults, line):
        said = io.StringIO()
        with redirect_stdout(said), redirect_stderr(said):
            try:
                for fault in faults:
                    fault()
                status = work()
            except Exception as error:
                status = 1
                print(explain(error) if isinstance(error, EXPLAINED) else traceback.format_exc())
        line.send(said.getvalue())
        os._exit(status if isinstance(status, int) else 0)

    def result(self):
        """The exit status and all that was printed, once the process and all its forks have ended."""
        said = ""
        while self._said.poll(300):
            try:
                said = self._said.recv()
            except EOFError:
                self.process.join()
                return self.process.exitcode, said
        self.process.kill()
        raise AssertionError("A process is still running.")


def on_writes(act, under="", after=0):
    """Call `act(event, path)` before each change to the files `under` a folder, but for the first `after`."""
    count = itertools.count()

    def hook(event, given):
        opens = event == "open" and not isinstance(given[0], int) and given[2] & (os.O_WRONLY | os.O_RDWR)
        if opens or event in ("os.rename", "os.remove", "os.utime", "os.mkdir"):
            path = Path(os.fsdecode(given[0])).absolute()
            counts = path.is_relative_to(Path(under).absolute()) and not (
                event == "os.mkdir" and path.exists()
            )
            if counts and next(count) >= after:
                act(event, path)

    return lambda: sys.addaudithook(hook)


def killed(after, under=""):
    return on_writes(lambda *_: os.kill(os.getpid(), signal.SIGKILL), under, after)


def killed_inside_a_write(size):
    """The first file to grow past `size` bytes ends the process, and stays cut off there."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


def full(after, under=""):
    def refuse(event, path):
        if event == "os.mkdir" or (event == "open" and not path.exists()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    return on_writes(refuse, under, after)


def read_only(folder):
    def refuse(event, path):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    return on_writes(refuse, folder)


def with_another_digit(content):
    """One digit near the middle is changed, so that text still parses."""
    at = next(at for at in range(len(content) // 2, 0, -1) if content[at] in b"12345678")
    return content[:at] + bytes([content[at] + 1]) + content[at + 1 :]


DAMAGES = [lambda content: b"", lambda content: content[: len(content) // 2], with_another_digit]


def litter(folder=""):
    return [path for path in Path(folder).rglob(".*") if PARTIAL.fullmatch(path.name)]


def results(folder):
    """Every file under `folder` by name, with the content of those that hold no time and no path."""
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {
        path.relative_to(folder): path.read_bytes() if path.suffix in (".csv", ".safetensors") else None
        for path in files
    }


def finished_fits(folder):
    """Each one's file as the system knows it, which changes if the fit is made again."""
    paths = (path for path in Path(folder).rglob("repeat*.json") if "trials" not in path.parts)
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}
