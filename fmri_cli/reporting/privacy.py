"""What keeps people's ids out of pages. Ids hide in file names, and in the reasons for exclusions."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

_FILES = {"root", "path", "people", "scans", "pattern", "participants", "phenotypes", "splits"}
_FILES |= {"out", "cache", "match", "atlas_names"}
_LIKE_A_FILE = re.compile(r"[/\\]|\.(nii|gz|csv|tsv|txt|xlsx|json|mat|npy|npz|1D)$")
_WITHOUT_DETAIL = {r"^same series as .*": "same series as another scan", r"(?s)^(damaged file): .*": r"\1"}


def plain_reasons(reasons: pd.Series) -> pd.Series:
    return reasons.replace(_WITHOUT_DETAIL, regex=True)


def names_a_file(key: str, value: Any) -> bool:
    if isinstance(value, list):
        return any(names_a_file(key, item) for item in value)
    if value is None or isinstance(value, bool):
        return False
    is_file_key = key.rpartition(".")[2] in _FILES and ".columns." not in key
    return is_file_key or bool(_LIKE_A_FILE.search(str(value)))


def without_files(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            shown[key] = without_files(value, f"{prefix}{key}.")
        else:
            shown[key] = "(not shown)" if names_a_file(f"{prefix}{key}", value) else value
    return shown
