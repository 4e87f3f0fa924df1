"""A lab's own cohort as its pipeline wrote it: a BIDS derivatives folder and a participants sheet."""

from dataclasses import replace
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
from fmri_cli.data.atlases import Parcellation, standard_atlas
from fmri_cli.data.bids_files import ABSENT, BidsFile, Derivatives, by_scan, choose, joined_runs, one_pipeline
from fmri_cli.data.bids_people import find_participants, with_people
from fmri_cli.data.bids_regions import series_regions, standard_name
from fmri_cli.data.bids_sidecars import Facts
from fmri_cli.data.exclusions import first_reason
from fmri_cli.data.image_origins import AtlasFile
from fmri_cli.data.labels import choose_classes
from fmri_cli.data.memo import stamp
from fmri_cli.data.series import DamagedFile, Origin
from fmri_cli.data.sheets import PERSON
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
        series = {}
        for atlas, of_atlas in chosen.items():
            facts = self._facts(folder, of_atlas, given_tr)
            series[atlas] = {
                scan: self._origin(file, facts[scan], parcellations.get(atlas))
                for scan, file in of_atlas.items()
            }
            scans = self._with_facts(scans, facts, atlas)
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
            names = map(standard_name, self._series_files(files))
            self.fetch_atlases(names, self.atlas_url, "data.atlas_url", progress)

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
        people = self._remembered_rows(path)
        unlabelled = bool(people["label"].isna().all())
        return people, str(path) + ", where data.columns.label names no column with labels," * unlabelled

    def _rows(self, path: Path) -> pd.DataFrame:
        sheet = self._sheet(path, "no heading such as participant_id. Name its own with data.columns.person.")
        ids = [self.columns.person] if self.columns.person else ["participant_id", *PERSON]
        person = sheet.require(*ids, advice="Name the right one with data.columns.person.")
        # A person's id is what leads to their files.
        column = self.columns.model_copy(update={"person": person, "path": person}).of(sheet)
        return self._scans(sheet, column, sheet.table[person])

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
        return chosen, {
            atlas: series_regions(f, self.atlas_names, self.root, self._cache) for atlas, f in first.items()
        }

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
        spaces = {file.entities.get("space", ABSENT) for file in files}
        unfit = [s for s in spaces if (not s.startswith("MNI152") if standard else s in _OWN_SPACES)]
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
        found = [
            self.parcellation(name, self.root, progress, self._cache)
            for name in self.atlas or [self.default_atlas]
        ]
        by_name = {parcellation.atlas.name: parcellation for parcellation in found}
        if len(by_name) < len(found):
            raise UserError("data.atlas lists two atlases of the same name.")
        return by_name

    def _facts(
        self, folder: Derivatives, files: dict[str, BidsFile], given_tr: dict[str, float]
    ) -> dict[str, Facts]:
        def describe(file: BidsFile) -> Facts:
            try:
                stamp(file.path)
                if file.is_series:
                    return sidecars.describe_series(folder, file)
                return fmriprep.describe_image(folder, file, self._denoising(), given_tr.get(file.scan))
            except DamagedFile as error:
                return Facts(damage=str(error))

        read = (path for file in files.values() for path in folder.around(file))
        settings = [[file.name for file in files.values()], given_tr, vars(self._denoising())]
        found = self.remember(read, settings, lambda: list(thread_map(describe, files.values())))
        return dict(zip(files, found, strict=True))

    def _origin(self, file: BidsFile, facts: Facts, parcellation: Parcellation | None) -> Origin:
        if "damage" in facts:
            return sidecars.Unusable(str(file.path), facts["damage"])
        if parcellation:
            return fmriprep.image_origin(file, facts, self._denoising(), parcellation)
        return sidecars.series_origin(file, facts)

    def _with_facts(self, scans: pd.DataFrame, facts: dict[str, Facts], atlas: str) -> pd.DataFrame:
        """What a scan's own files say comes before what the sheet says of its person."""
        rows = [facts.get(scan, Facts()) for scan in scans["scan"].tolist()]
        own = pd.DataFrame(rows, scans.index, ["tr", "motion", "frames"], dtype="float64")
        of_images = pd.Series(["confounds" in row for row in rows], scans.index)
        short = (own["frames"] * own["tr"] < 60 * self.min_minutes - 1e-6) | (own["frames"] == 0)
        why = f"under {self.min_minutes:g} minutes after censoring (data.min_minutes)"
        rules = [(~scans["scan"].isin(list(facts)), f"no series in {atlas}"), (short & of_images, why)]
        return first_reason(scans, rules).assign(**{n: own[n].fillna(scans[n]) for n in ("tr", "motion")})
