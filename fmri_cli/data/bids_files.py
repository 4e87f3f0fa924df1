"""Finding the scans in a derivatives folder by their files' names, and choosing among their versions."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.folders import walk

ABSENT = "none"  # how a user asks for the files that lack an entity
_SCAN = ("sub", "ses", "task", "acq", "ce", "dir", "run")  # other entities tell versions of one scan apart
_STRATEGY = ("feature", "reg", "desc")  # HALFpipe's, C-PAC's, and everybody else's
_OWN_KEY = {"task": "task", "space": "space", "atlas": "atlas", "strategy": "strategy", "ses": "session"}
_SERIES_ENDINGS = ("tsv", "1D", "ptseries.nii", "ptseries.nii.gz")  # the first is preferred
_IMAGE_ENDINGS = ("nii.gz", "nii")
_SKIPPED = {"anat", "code", "dwi", "figures", "fmap", "log", "logs", "sourcedata", "work", "working"}
_DEPTH = 6
_READ = re.compile(r"sub-[^.]*_(timeseries|bold|mask|motion|outliers|regressors)\.")
# A label runs on to the next entity: C-PAC writes `desc-Mean-1`, and some atlases hold `_`.
_ENTITY = re.compile(r"([a-z]+)-(.*?)(?:_(?=[a-z]+-)|$)")

Wanted = Mapping[str, Sequence[str]]  # entity -> the labels that are accepted


@dataclass(frozen=True)
class BidsFile:
    folder: Path
    name: str
    entities: Mapping[str, str]
    suffix: str
    ending: str
    scan: str

    @classmethod
    def of(cls, folder: Path, name: str) -> "BidsFile":
        stem, _, ending = name.partition(".")
        rest, _, suffix = stem.rpartition("_")
        entities = {"atlas" if key == "seg" else key: label for key, label in _ENTITY.findall(rest)}
        scan = "_".join([f"{key}-{entities[key]}" for key in _SCAN if key in entities])
        return cls(folder, name, entities, suffix, ending, scan)

    @cached_property
    def path(self) -> Path:
        return self.folder / self.name

    @cached_property
    def version(self) -> dict[str, str]:
        """The entities to choose by. Whichever one names the denoising is called `strategy`."""
        entities = {key: label for key, label in self.entities.items() if key == "task" or key not in _SCAN}
        if self.suffix == "timeseries" and (key := next((k for k in _STRATEGY if k in entities), None)):
            entities["strategy"] = entities.pop(key)
        return entities

    @property
    def is_series(self) -> bool:
        maps = self.entities.get("desc", "").startswith(("Voxel", "SpatReg", "DualReg"))  # C-PAC's
        named = self.suffix == "timeseries" and "atlas" in self.entities
        return named and self.ending in _SERIES_ENDINGS and not maps

    def is_image(self, desc: str) -> bool:
        return self.suffix == "bold" and self.ending in _IMAGE_ENDINGS and self.entities.get("desc") == desc


def pipeline_of(folder: Path) -> Path:
    """The folder that holds the people's folders, given one that holds a scan."""
    heights = [height for height, name in enumerate(folder.parts[:-5:-1]) if name.startswith("sub-")]
    return folder.parents[heights[-1]] if heights else folder


class Derivatives:
    """The files under a folder whose names start with `sub-`, of the kinds that are read."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"data.path: {folder} is not a folder.")
        self.files = list(_files(folder))
        self._of_scan = defaultdict(list)
        for file in self.files:
            self._of_scan[file.folder, file.scan].append(file)

    def around(self, file: BidsFile) -> list[Path]:
        """The file, and all that `beside` could find for it."""
        atlases = (None, file.entities.get("atlas"))
        return [o.path for o in self._of_scan[file.folder, file.scan] if o.entities.get("atlas") in atlases]

    def beside(self, file: BidsFile, suffix: str, *endings: str, exact: bool = False) -> list[BidsFile]:
        """The same scan's files of this kind, best fit last. Only `desc` may disagree.

        If `exact`, they may only leave out entities, as a sidecar that is inherited does.
        """

        def fits(other: BidsFile) -> bool:
            if exact:
                return other.entities.items() <= file.entities.items()
            shared = (other.entities.keys() & file.entities.keys()) - {"desc"}
            return all(other.entities[key] == file.entities[key] for key in shared)

        def fit(other: BidsFile) -> tuple[int, int]:
            agreed = len(other.entities.items() & file.entities.items())
            return agreed, agreed - len(other.entities)

        others = self._of_scan[file.folder, file.scan]
        return sorted((o for o in others if o.suffix == suffix and o.ending in endings and fits(o)), key=fit)


def _files(top: Path) -> Iterator[BidsFile]:
    def enter(name: str, depth: int) -> bool:
        return depth <= _DEPTH and name not in _SKIPPED and not name.endswith("_wf")

    for folder, names in walk(top, enter=enter, strict=True):
        for name in names:
            if _READ.match(name):
                if not name.isprintable():
                    raise UserError(f"data.path: the name {name!r} in {folder} is not plain text. Rename it.")
                yield BidsFile.of(folder, name)
            elif re.fullmatch("sub-[^_.]*", name) and not (folder / name).exists():
                raise UserError(f"data.path: {folder / name} is a link to a folder that is not there.")


def choose(files: Sequence[BidsFile], wanted: Wanted, where: Path) -> list[BidsFile]:
    """The files that have the `wanted` labels. If these still differ in kind, list the choices and ask."""
    for entity, labels in wanted.items():
        have = Counter(_label(file, entity) for file in files)
        if unknown := [label for label in labels if _folded(label) not in set(map(_folded, have))]:
            raise UserError(
                f"No scan in {where} fits {_setting(entity, unknown[0])}. There is: {_choices(entity, have)}."
            )
        accepted = set(map(_folded, labels))
        files = [file for file in files if _folded(_label(file, entity)) in accepted]
    files = _in_best_format(files)
    versions = [file.version for file in files]
    entities = [key for key in dict.fromkeys(k for version in versions for k in version) if key not in wanted]
    counts = {entity: Counter(version.get(entity, ABSENT) for version in versions) for entity in entities}
    if questions := [_choices(entity, have) for entity, have in counts.items() if len(have) > 1]:
        raise UserError(
            f"{where} holds several versions of the scans. Add one choice from each line "
            "(several go into data.match as a list):\n  " + "\n  ".join(questions)
        )
    return files


def by_scan(files: Iterable[BidsFile]) -> dict[str, BidsFile]:
    found: dict[str, BidsFile] = {}
    for file in files:
        if (first := found.setdefault(file.scan, file)) is not file:
            raise UserError(f"{first.path} and {file.path} are the same scan. Choose or keep only one.")
    return found


def joined_runs(files: Mapping[str, BidsFile]) -> list[str]:
    """The series that XCP-D makes by joining others, and names without their `run` and `dir`."""
    whole = Counter(re.sub(r"_(run|dir)-[^_]+", "", scan) for scan in files)
    return [scan for scan, file in files.items() if file.is_series and whole[scan] > 2]


def one_pipeline(files: Collection[BidsFile], where: Path) -> None:
    """Folders of different people or sessions (one per site, say) are one cohort. Others are a choice."""
    folders = defaultdict(set)
    for person, session, folder in {(f.entities["sub"], f.entities.get("ses"), f.folder) for f in files}:
        folders[person, session].add(pipeline_of(folder))
    if twice := sorted({folder for own in folders.values() if len(own) > 1 for folder in own}):
        choices = some((f"data.path={folder}" for folder in twice), 20, "\n  ")
        raise UserError(f"{where} holds the same people in several folders. Choose one:\n  {choices}")


def _in_best_format(files: Sequence[BidsFile]) -> list[BidsFile]:
    """XCP-D writes each series as text and as CIFTI, with `den` in only the latter's name."""
    if len({file.ending for file in files}) == 1:
        return list(files)
    order = (*_SERIES_ENDINGS, *_IMAGE_ENDINGS)
    best: dict[object, str] = {}
    for file in sorted(files, key=lambda file: order.index(file.ending)):
        best.setdefault(_without_format(file), file.ending)
    return [file for file in files if best[_without_format(file)] == file.ending]


def _without_format(file: BidsFile) -> tuple[Path, frozenset[tuple[str, str]]]:
    return file.folder, frozenset(item for item in file.entities.items() if item[0] != "den")


def _label(file: BidsFile, entity: str) -> str:
    return file.version.get(entity) or file.entities.get(entity, ABSENT)


def _folded(label: str) -> str:
    """The command line turns 01 into 1."""
    return label.casefold().lstrip("0")


def _setting(entity: str, label: str) -> str:
    return f"data.{_OWN_KEY[entity]}={label}" if entity in _OWN_KEY else f"data.match={entity}-{label}"


def _choices(entity: str, have: Counter[str]) -> str:
    choices = (f"{_setting(entity, label)} ({n} file{'s' * (n > 1)})" for label, n in sorted(have.items()))
    return some(choices, 30)
