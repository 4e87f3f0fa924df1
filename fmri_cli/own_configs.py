"""Why Hydra could not read a user's YAML file. Its own errors name neither the file nor the cause."""

import argparse
import codecs
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

_HEADER = "# @package _global_"


def fault_in_command(arguments: Sequence[str]) -> str | None:
    """What is wrong with a file of `--config-dir` that these arguments name, if anything."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-cd", "--config-dir", nargs="?", type=Path)
    parser.add_argument("-cn", "--config-name", nargs="?")
    parser.add_argument("-c", nargs="?")  # or it would be read as the beginning of the others
    flags, others = parser.parse_known_args(arguments)
    names = [flags.config_name.removesuffix(".yaml")] if flags.config_name else []
    for key, _, values in (argument.partition("=") for argument in others):
        names += [f"{key.lstrip('+')}/{value}" for value in re.findall(r"[\w/-]+", values)]
    return fault_in([flags.config_dir], names) if flags.config_dir else None


def fault_in(folders: Iterable[Path], names: Sequence[str]) -> str | None:
    """The first fault of the configs with these names, such as `model/mine`."""
    paths = (folder / f"{name}{end}" for folder in folders for name in names for end in (".yaml", ".yml"))
    return next((f"{path} {fault}" for path in paths if path.is_file() and (fault := _fault(path))), None)


def _fault(path: Path) -> str | None:
    if path.suffix == ".yml":
        return None if path.with_suffix(".yaml").is_file() else "must be renamed to end in .yaml."
    content = path.read_bytes()
    try:
        text = content.decode()
        values = yaml.safe_load(text)
    except UnicodeDecodeError:
        return "is not in UTF-8. Save it in that encoding."
    except yaml.YAMLError as error:
        return "is not valid YAML: " + " ".join(str(error).replace('in "<unicode string>",', "in").split())
    if content.startswith(codecs.BOM_UTF8) and _HEADER in text:
        return "begins with a byte order mark, which hides its first line. Save it as plain UTF-8."
    is_global = isinstance(values, dict) and path.parent.name in values
    if is_global and not re.match(r"\s*#\s*@package\s", text):
        return f"must have `{_HEADER}` as its very first line."
    return None
