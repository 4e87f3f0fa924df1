"""What datasets, atlases, connectivity kinds and models are called in a paper, and whom to cite for them."""

import re
from functools import cache
from importlib.resources import files

Term = tuple[str, ...]  # the words, then keys of references.bib

DATA: dict[str, Term] = {
    "synthetic": ("a simulated cohort",),
    "abide1": (
        "ABIDE I, as released by the Preprocessed Connectomes Project",
        "dimartino2014",
        "craddock2013",
    ),
    "abide2": ("ABIDE II", "dimartino2017"),
    "rest_mdd": ("REST-meta-MDD", "yan2019"),
    "adhd200_nyu": ("ADHD-200 Preprocessed", "adhd2012", "bellec2017"),
    "table": ("our own cohort",),
    "bids": ("our own cohort, in BIDS derivatives", "gorgolewski2016"),
}
PREPROCESSING = {  # the public sources' pipelines and strategies
    "cpac": "the C-PAC pipeline",
    "ccs": "the CCS pipeline",
    "dparsf": "the DPARSF pipeline",
    "niak": "the NIAK pipeline",
    "filt_global": "band-pass filtering with global signal regression",
    "filt_noglobal": "band-pass filtering without global signal regression",
    "nofilt_global": "global signal regression without band-pass filtering",
    "nofilt_noglobal": "neither band-pass filtering nor global signal regression",
    "global": "global signal regression",
    "noglobal": "no global signal regression",
}
TASKS = {
    "adhd_vs_control": "ADHD from controls",
    "inattentive_vs_combined": "the inattentive from the combined subtype",
    "three_class": "controls and two subtypes of ADHD apart",
    "mdd_vs_control": "depression from controls",
    "fedn_vs_control": "unmedicated first episodes from controls",
    "recurrent_vs_control": "recurrent depression from controls",
    "fedn_vs_recurrent": "unmedicated first episodes from recurrent depression",
}
ATLASES: dict[str, Term] = {
    "aal": ("AAL", "tzourio2002"),
    "cc200": ("CC200", "craddock2012"),
    "cc400": ("CC400", "craddock2012"),
    "dosenbach160": ("Dosenbach", "dosenbach2010"),
    "ho": ("Harvard-Oxford",),
}
CONNECTIVITY: dict[str, Term] = {
    "pearson": ("Pearson correlation",),
    "ledoit_wolf": ("correlation from the Ledoit-Wolf shrunk covariance", "ledoit2004"),
    "covariance": ("the Ledoit-Wolf shrunk covariance", "ledoit2004"),
    "partial": ("partial correlation from the Ledoit-Wolf shrunk covariance", "ledoit2004", "marrelec2006"),
    "tangent": (
        "Ledoit-Wolf correlation in the tangent space at the training people's geometric mean",
        "ledoit2004",
        "varoquaux2010",
    ),
    "log": ("the matrix logarithm of (R + I) / 2, for the Pearson matrix R", "arsigny2006"),
}
MODELS: dict[str, Term] = {
    "gnn_lstm": ("a GNN-LSTM", "tang2025"),
    "gnn_ensemble": ("an ensemble of GCN, GAT and GraphSAGE networks", "venkatapathy2023"),
    "skip_vote": ("Skip-Vote-Net", "firouzi2024"),
    "volume_ecc": (
        "a 3D ResNet, BiLSTM attention and edge-conditioned graph network of a published kind",
        "moon2024",
    ),
    "gcn": ("a graph convolutional network", "kipf2017"),
    "gat": ("a graph attention network", "velickovic2018"),
    "sage": ("a GraphSAGE network", "hamilton2017"),
    "lstm": ("an LSTM on the regions' time series", "hochreiter1997"),
    "linear": ("a ridge classifier on the connections",),
    "svm": ("a support vector machine", "cortes1995"),
    "majority": ("a majority-class guess",),
    "demographics": ("a ridge classifier on site, age, sex and motion",),
    "mean_mlp": ("meanMLP", "popov2024"),
    "bnt": ("a Brain Network Transformer", "kan2022"),
    "brainnetcnn": ("BrainNetCNN", "kawahara2017"),
    "multiview": ("fmri-run's multi-view ridge classifier",),
}


@cache
def references() -> dict[str, str]:
    """BibTeX entries by key."""
    text = (files("fmri_cli.reporting") / "templates" / "references.bib").read_text("utf-8")
    return {entry[2]: entry[1] for entry in re.finditer(r"(?ms)^(@\w+\{(\w+),.*?^\})", text)}


def author_and_year(key: str) -> str:
    fields = dict(re.findall(r"(author|year) = \{(.*?)\},?$", references()[key], re.MULTILINE))
    names = [re.sub(r"\\v|\\'|[{}]", "", name.partition(",")[0]) for name in fields["author"].split(" and ")]
    who = f"{names[0]} et al." if names[2:] or "others" in names else " and ".join(names)
    return f"{who} {fields['year']}"
