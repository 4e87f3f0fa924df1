"""Downloading what is missing: in parallel, with retries, and each file whole or not at all."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlencode
from xml.etree import ElementTree

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.files import write_bytes
from fmri_cli.core.parallel import thread_map
from fmri_cli.core.progress import Progress
from fmri_cli.data.series import DamagedFile

if TYPE_CHECKING:  # slow to import, and most commands download nothing
    import requests

T = TypeVar("T")
CONNECTIONS = 8
PAUSES = (0.2, 0.5, 1.5)  # seconds before each further try
TIMEOUT = (4, 30)  # seconds to connect, and between two packets
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def download_missing(
    urls: Mapping[Path, str], check: Callable[[bytes], object], progress: Progress, key: str = "data.url"
) -> None:
    """Fetch each path that does not exist. `check` raises `DamagedFile` on content that must not be kept.

    `key` is the setting that names a mirror.
    """
    missing = {path: url for path, url in urls.items() if not path.exists()}
    if not missing:
        return
    downloader = _Downloader(check)
    causes = []
    with progress.task("Downloading", len(missing)) as advance:
        for cause in thread_map(downloader.fetch, missing.items(), threads=CONNECTIONS, ordered=False):
            if cause:
                causes.append(cause)
            else:
                advance(1)
    if absent := [f"{url}\n    -> {path}" for path, url in missing.items() if not path.exists()]:
        listed = some(absent, separator="\n  ")
        raise UserError(
            f"{len(absent)} of the {len(urls)} files needed could not be downloaded ({causes[0]}). "
            f"Run the command again to fetch only those, set {key} to a mirror, "
            f"or get them yourself and put them here:\n  {listed}"
        )


def announce_size(urls: Mapping[Path, str], progress: Progress) -> None:
    """Before a large download: say how much is missing, as the server states it, and refuse a full disk."""
    missing = {path: url for path, url in urls.items() if not path.exists()}
    if not missing:
        return
    sizes = thread_map(_Downloader(bytes).size, missing.values(), threads=CONNECTIONS)
    known, folder = list(filter(None, sizes)), next(iter(missing)).absolute().parent
    files = f"{len(missing):,} file{'s' * (len(missing) > 1)}"
    if not known:
        progress.note(f"To download: {files} to {folder}. The server does not say how large.")
        return
    total = sum(known) * len(missing) / len(known)
    amount = "about " * (len(known) < len(missing)) + _in_words(total)
    free = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free
    if total > free:
        raise UserError(
            f"The download is {amount} in {files}, and {folder} has room for {_in_words(free)}. "
            "Set data.root to a larger disk, or choose fewer people with data.people."
        )
    progress.note(f"To download: {amount} in {files}, to {folder}. Ctrl-C keeps the finished ones.")


def _in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def list_bucket(url: str, prefix: str) -> Iterator[str]:
    """The keys under `prefix` in the public S3 bucket at `url`. Raises `NoAnswer` if a page cannot be had."""
    downloader, query, tokens = _Downloader(_parse_page), {"list-type": "2", "prefix": prefix}, set()
    while True:
        page = _parse_page(downloader.content(f"{url.rstrip('/')}/?{urlencode(query)}"))
        yield from (key.text or "" for key in page.iterfind("{*}Contents/{*}Key"))
        if page.findtext("{*}IsTruncated") != "true":
            return
        token = page.findtext("{*}NextContinuationToken")
        if not token or token in tokens:
            raise NoAnswer("the server does not go on to the next page")
        tokens.add(token)
        query["continuation-token"] = token


def _parse_page(content: bytes) -> ElementTree.Element:
    with suppress(ElementTree.ParseError):
        if (page := ElementTree.fromstring(content)).tag.endswith("ListBucketResult"):
            return page
    raise DamagedFile("it is not a list of a bucket's files")


class NoAnswer(Exception):
    """A request that failed for good. The message is the cause."""


class _Downloader:
    def __init__(self, check: Callable[[bytes], object]) -> None:
        self._check = check
        self._local = threading.local()
        self._answered = False
        self._failures_in_a_row = 0
        self._given_up = ""

    def fetch(self, job: tuple[Path, str]) -> str:
        """Returns why the file could not be fetched, or nothing."""
        path, url = job
        try:
            write_bytes(path, self.content(url))
        except NoAnswer as error:
            return str(error)
        return ""

    def size(self, url: str) -> int | None:
        """In bytes, if the server states it."""
        with suppress(NoAnswer, ValueError):
            return int(self._patiently(self._head, url))
        return None

    def content(self, url: str) -> bytes:
        return self._patiently(self._get, url)

    def _patiently(self, ask: Callable[[str], T], url: str) -> T:
        import requests

        for pause in (0, *PAUSES):
            if self._given_up:
                raise NoAnswer(self._given_up)
            time.sleep(pause)
            try:
                answer = ask(url)
            except (requests.RequestException, ConnectionError, DamagedFile) as error:
                cause, passing = self._explain(error)
                if not passing:
                    break
            else:
                self._failures_in_a_row = 0
                return answer
        self._failures_in_a_row += 1
        # Without this, a thousand files would each wait for a server that is down.
        if not self._answered or (passing and self._failures_in_a_row >= CONNECTIONS):
            self._given_up = cause
        raise NoAnswer(cause)

    def _request(self, method: str, url: str) -> "requests.Response":
        import requests

        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
        response = self._local.session.request(method, url, timeout=TIMEOUT, stream=method == "GET")
        self._answered = True
        return response

    def _head(self, url: str) -> str:
        response = self._request("HEAD", url)
        return response.headers.get("Content-Length", "") if response.ok else ""

    def _get(self, url: str) -> bytes:
        response = self._request("GET", url)
        content: bytes = response.content
        response.raise_for_status()
        self._check(content)
        # With no stated end, a cut looks like the end, and half a series still parses.
        ends = "Content-Length" in response.headers or response.raw.chunked
        if not ends and self._request("GET", url).content != content:
            raise ConnectionError
        return content

    def _explain(self, error: Exception) -> tuple[str, bool]:
        """The cause in words, and whether another try may help."""
        import requests

        if isinstance(error, DamagedFile):
            return f"the server sent something else: {error}", True
        if isinstance(error, requests.HTTPError) and error.response is not None:
            status = error.response.status_code
            return (
                f"the server answered {status}",
                status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING,
            )
        if isinstance(error, requests.exceptions.SSLError | ValueError):
            return str(error), False
        if self._answered:
            return "the connection broke", True
        return "the server cannot be reached", not isinstance(error, requests.Timeout)
