"""A lab's own cohort as its pipeline wrote it: a BIDS derivatives folder and a participants sheet."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

import pandas as pd
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.parallel import thread_map
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import UserPath
from fmri_cli.data import bids_fmriprep as fmriprep
from fmri_cli.data import bids_sidecars as sidecars
from fmri_cli.data.atlases import Parcellation, download_atlas, standard_atlas
from fmri_cli.data.bids_files import ABSENT, BidsFile, Derivatives, by_scan, choose, joined_runs, one_pipeline
from fmri_cli.data.bids_people import find_participants, with_people
from fmri_cli.data.bids_regions import series_regions, standard_name
from fmri_cli.data.image_origins import AtlasFile
from fmri_cli.data.images import ImageSeries, repetition_time
from fmri_cli.data.labels import choose_classes
from fmri_cli.data.series import DamagedFile, Origin, stamp
from fmri_cli.data.sheets import PERSON, NoHeader, read_sheet
from fmri_cli.data.source import Listing
from fmri_cli.data.table import Columns, Table, Words

Labels = Annotated[Words, Field(min_length=1)] | None
Entity = Annotated[str, Field(pattern=r"^[a-z]+-.+$")]
Files = dict[str, dict[str, BidsFile]]  # atlas -> scan -> file
_OWN_SPACES = (ABSENT, "T1w", "T2w", "anat", "func", "run", "boldref", "sbref", "individual")


class ParticipantColumns(Columns):
    """A participants sheet is a table's sheet without the files."""

    path: None = None
    scan: None = None
    mask: None = None


@dataclass(frozen=True)
class Found:
    """What one file and its sidecars give."""

    origin: Origin
    tr: float | None = None
    motion: float | None = None
    reason: str = ""


class Bids(Table):
    participants: UserPath | None
    columns: ParticipantColumns
    task: Labels
    session: Labels
    space: Labels
    strategy: Labels
    match: Annotated[tuple[Entity, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
    default_atlas: str
    default_strategy: str
    global_signal: bool
    components: PositiveInt
    high_pass: PositiveFloat | None
    low_pass: PositiveFloat | None
    censor: PositiveFloat | None
    min_minutes: NonNegativeFloat
    # Every pipeline writes one frame a row, and none writes .mat files.
    rows: Literal["frames"] = "frames"
    variable: None = None

    @model_validator(mode="after")
    def _has_a_band(self) -> Self:
        if self.high_pass and self.low_pass and self.high_pass >= self.low_pass:
            raise ValueError("high_pass must be below low_pass, as in high_pass=0.01 low_pass=0.1")
        return self

    def listing(self, progress: Progress) -> Listing:
        folder, files = self._discover()
        people, where = self._people()
        if files[0].is_series:
            chosen, regions = self._series(files, progress)
            parcellations = {}
        else:
            images = self._images(files, progress)
            parcellations = self._parcellations(progress)
            chosen = dict.fromkeys(parcellations, images)
            regions = {name: parcellation.regions for name, parcellation in parcellations.items()}
        everything = {scan: file for of_atlas in reversed(chosen.values()) for scan, file in of_atlas.items()}
        scans = with_people(everything, people, where)
        scans["tr"] = scans["tr"].fillna(self.tr or float("nan"))
        scans.loc[scans["scan"].isin(joined_runs(everything)), "reason"] = "joins runs that are also listed"
        given_tr = scans.set_index("scan")["tr"].dropna().to_dict()

        def describe(job: tuple[str, BidsFile]) -> Found:
            atlas, file = job
            try:
                stamp(file.path)
                if file.is_series:
                    return _describe_series(folder, file)
                return self._describe_image(folder, file, parcellations[atlas], given_tr.get(file.scan))
            except DamagedFile as error:
                return Found(sidecars.Unusable(str(file.path), str(error)))

        series = {}
        for atlas, of_atlas in chosen.items():
            jobs = [(atlas, file) for file in of_atlas.values()]
            found = dict(zip(of_atlas, thread_map(describe, jobs), strict=True))
            series[atlas] = {scan: one.origin for scan, one in found.items()}
            scans = _with_findings(scans, found, atlas)
        scans, classes = choose_classes(scans, self.classes, self.positive, where)
        listing = Listing(scans, classes, series, regions=regions, where=where)
        if not parcellations:
            return listing
        first = next(iter(parcellations))
        return replace(
            listing,
            images={s: o for s, o in series[first].items() if isinstance(o, fmriprep.Denoised)},
            image_atlas=partial(AtlasFile, parcellations[first]),
        )

    def fetch_extras(self, progress: Progress) -> None:
        _, files = self._discover()
        if files[0].is_series:
            for atlas in self._series_files(files):
                download_atlas(standard_name(atlas), self.root, self.atlas_url, progress, "data.atlas_url")

    @property
    def _folder(self) -> Path:
        if self.path is None:
            raise UserError("data=bids needs data.path: the folder that the pipeline wrote.")
        return self.path.absolute()

    def _discover(self) -> tuple[Derivatives, list[BidsFile]]:
        """Series, or else images. C-PAC writes both into one folder; its images are already denoised."""
        folder, desc = Derivatives(self._folder), self._denoising().desc
        files = [file for file in folder.files if file.is_series or file.is_image(desc)]
        if not files:
            raise UserError(
                f"{self._folder} holds no series (sub-*_atlas-*_timeseries.tsv, or with seg-, or .1D) and no "
                f"fMRIPrep images (sub-*_desc-{desc}_bold.nii.gz). For other files, use data=table."
            )
        one_pipeline(files, self._folder)
        return folder, [file for file in files if file.is_series] or files

    def _people(self) -> tuple[pd.DataFrame | None, str]:
        path = self.participants or find_participants(self._folder)
        if path is None:
            return (
                None,
                f"{self._folder}, which has no participants.tsv (name a sheet with data.participants),",
            )
        try:
            sheet = read_sheet(path, self.columns.headings(), worksheet=self.worksheet)
        except NoHeader:
            raise UserError(
                f"{path} has no heading such as participant_id. Name its own with data.columns.person."
            ) from None
        if sheet.table.empty:
            raise UserError(f"{path} has no rows under its headings.")
        ids = [self.columns.person] if self.columns.person else ["participant_id", *PERSON]
        person = sheet.require(*ids, advice="Name the right one with data.columns.person.")
        # A person's id is what leads to their files.
        column = self.columns.model_copy(update={"person": person, "path": person}).of(sheet)
        where = sheet.where + ", where data.columns.label names no column," * (not column["label"])
        return self._scans(sheet, column, sheet.table[person]), where

    def _wanted(self, **own: tuple[str, ...] | None) -> dict[str, list[str]]:
        keys = {"task": self.task, "ses": self.session, "space": self.space, **own}
        wanted = {
            key: [label.removeprefix(f"{key}-") for label in given] for key, given in keys.items() if given
        }
        for key, _, label in (entity.partition("-") for entity in self.match):
            wanted.setdefault("atlas" if key == "seg" else key, []).append(label)
        return wanted

    def _series_files(self, files: list[BidsFile]) -> Files:
        files = choose(files, self._wanted(atlas=self.atlas, strategy=self.strategy), self._folder)
        asked = [name.casefold() for name in self.atlas or ()]
        names = sorted({file.entities["atlas"] for file in files})
        names.sort(key=lambda name: asked.index(name.casefold()) if name.casefold() in asked else len(asked))
        if len(names) < len(set(asked)):
            raise UserError(f"Of data.atlas, the chosen scans in {self._folder} have only {some(names)}.")
        return {name: by_scan(file for file in files if file.entities["atlas"] == name) for name in names}

    def _series(
        self, files: list[BidsFile], progress: Progress
    ) -> tuple[Files, dict[str, pd.DataFrame | None]]:
        chosen = self._series_files(files)
        if self.atlas_names and len(chosen) > 1:
            raise UserError("data.atlas_names fits one atlas, and data.atlas lists several.")
        first = {atlas: next(iter(of_atlas.values())) for atlas, of_atlas in chosen.items()}
        for file in first.values():
            progress.note(
                f"Taking series like {file.path.name} as they are: the keys that filter, censor and "
                "denoise apply only to images."
            )
        return chosen, {atlas: series_regions(f, self.atlas_names, self.root) for atlas, f in first.items()}

    def _denoising(self) -> fmriprep.Denoising:
        strategy = ",".join(self.strategy or [self.default_strategy])
        return fmriprep.Denoising(
            strategy, self.global_signal, self.components, self.high_pass, self.low_pass, self.censor
        )

    def _images(self, files: list[BidsFile], progress: Progress) -> dict[str, BidsFile]:
        """An atlas laid over an image in another space would give plausible series of the wrong places."""
        strategy = self._denoising().strategy
        if strategy not in fmriprep.STRATEGIES:
            raise UserError(
                f"For images, data.strategy is one of {some(fmriprep.STRATEGIES)}, not {strategy}."
            )
        standard = any(standard_atlas(name, self.root) for name in self.atlas or [self.default_atlas])
        fits: Callable[[str], bool] = (
            (lambda space: space.startswith("MNI152"))
            if standard
            else (lambda space: space not in _OWN_SPACES)
        )
        spaces = {file.entities.get("space", ABSENT) for file in files}
        unfit = [space for space in spaces if not fits(space)]
        asked = {space.casefold() for space in self._wanted().get("space", ())}
        if len(unfit) == len(spaces) or asked & {space.casefold() for space in unfit}:
            need = (
                "a standard atlas needs an MNI152 space" if standard else "an atlas needs a template's space"
            )
            raise UserError(f"The images in {self._folder} are in {some(sorted(spaces))}, and {need}.")
        files = [file for file in files if file.entities.get("space", ABSENT) not in unfit]
        images = by_scan(choose(files, self._wanted(), self._folder))
        progress.note(
            f"Denoising images like {next(iter(images.values())).path.name} by strategy {strategy}."
        )
        return images

    def _parcellations(self, progress: Progress) -> dict[str, Parcellation]:
        found = [self.parcellation(name, self.root, progress) for name in self.atlas or [self.default_atlas]]
        by_name = {parcellation.atlas.name: parcellation for parcellation in found}
        if len(by_name) < len(found):
            raise UserError("data.atlas lists two atlases of the same name.")
        return by_name

    def _describe_image(
        self, folder: Derivatives, file: BidsFile, parcellation: Parcellation, given_tr: float | None
    ) -> Found:
        denoising, confounds = self._denoising(), fmriprep.confounds_of(folder, file)
        tr = sidecars.stated_tr(sidecars.metadata(folder, file)) or given_tr or repetition_time(file.path)
        if tr is None or tr > sidecars.MAX_TR:
            raise DamagedFile("neither its sidecar nor its header gives its repetition time; set data.tr")
        if confounds:
            columns = fmriprep.motion_columns(confounds)
            frames, motion = (
                denoising.kept(columns).sum(),
                sidecars.mean_motion(columns[sidecars.DISPLACEMENT]),
            )
        elif denoising.needs_confounds:
            raise DamagedFile("there is no *_desc-confounds_timeseries.tsv beside it")
        else:
            frames, motion = fmriprep.count_frames(file.path), None
        image = ImageSeries(file.path, parcellation, fmriprep.mask_of(folder, file))
        reason = ""
        if frames * tr < 60 * self.min_minutes - 1e-6 or not frames:
            reason = f"under {self.min_minutes:g} minutes after censoring (data.min_minutes)"
        return Found(fmriprep.Denoised(image, confounds, tr, denoising), tr, motion, reason)


def _describe_series(folder: Derivatives, file: BidsFile) -> Found:
    about = sidecars.metadata(folder, file)
    origin = sidecars.series_origin(folder, file)
    return Found(origin, sidecars.stated_tr(about), sidecars.series_motion(folder, file, about))


def _with_findings(scans: pd.DataFrame, found: dict[str, Found], atlas: str) -> pd.DataFrame:
    """What a scan's own files say comes before what the sheet says of its person."""

    def column(name: str) -> pd.Series:
        return scans["scan"].map({scan: getattr(one, name) for scan, one in found.items()})

    reason = scans["reason"].mask(scans["reason"] == "", column("reason").fillna(f"no series in {atlas}"))
    measured = {name: column(name).astype("float64").fillna(scans[name]) for name in ("tr", "motion")}
    return scans.assign(reason=reason, **measured)
