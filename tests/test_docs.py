"""The manual stays true: its commands and examples run, its links resolve, and its keys exist."""

import re
import shlex
import shutil
import sys
import tomllib
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import yaml

from fmri_cli.actions.experiment import Experiment
from fmri_cli.commands import flags_of, overrides_of, parse, tidy
from fmri_cli.config import CONF, compose
from fmri_cli.hints import GROUPS, built_in_keys, options_of
from fmri_cli.training import identity
from tests.helpers import ROOT, cohort_of, run
from tests.manual import PAGES, Page, made_by
from tests.sweeping import main

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

README = PAGES[0]
TINY = {"data": "synthetic", "data.size": 24, "data.regions": 8, "data.length": 50}
NOT_RUN = {
    "hydra/launcher=": "it needs GPUs or Slurm; test_launchers.py runs the local launchers",
    "action=reproduce": "a paper is dozens of runs; test_papers.py makes each in its quick form",
    "experiment=paper_volume": "it takes minutes without a GPU; test_volume_ecc.py runs a smaller one",
    "windows.length=60s": "simulated scans have no repetition time; see test_windows_in_seconds.py",
}


def help_examples():
    template = yaml.safe_load((CONF / "hydra/help/fmri_run.yaml").read_text())["template"]
    return [shlex.join(shlex.split(line)) for line in re.findall(r"(?m)^  (fmri-run.*?)(?:  .*)?$", template)]


def all_commands():
    """Each command once, with make's targets replaced by what they run, and `<name>` by each example."""
    found = [command for page in PAGES for command in page.commands] + help_examples()
    if shutil.which("make"):
        found = [line for c in found for line in (made_by(c) if c.startswith("make") else [c])]
    examples = sorted(path.stem for path in (ROOT / "examples/model").glob("*.yaml"))
    return list(dict.fromkeys(c.replace("model=<name>", f"model={name}") for c in found for name in examples))


COMMANDS = all_commands()
OURS = [command for command in COMMANDS if command.startswith("fmri-run")]


def one_job(override, last=False):
    (parsed,) = parse([override])
    if not parsed.is_sweep_override():
        return override
    if parsed.is_interval_sweep():
        return f"{parsed.key_or_group}={parsed.value().start}"
    return f"{parsed.get_key_element()}={list(parsed.sweep_string_iterator())[-last]}"


def on_simulated_data(command):
    """The command with a tiny simulated cohort for its data, and with two folds, one epoch and two jobs."""
    arguments = tidy(shlex.split(re.sub(r"<(\w+)>", r"\1", command))[1:])
    keys = dict(override.lstrip("+").split("=", 1) for override in overrides_of(arguments))
    keys = {k: v for k, v in keys.items() if not re.match(r"data\b(?!\.shuffle)|cv\.test_data", k)}
    swept = [key for key, value in keys.items() if one_job(f"{key}={value}") != f"{key}={value}"]
    for key in swept:
        jobs = (one_job(f"{key}={keys[key]}", last and key == swept[0]) for last in (False, True))
        if "interval" not in keys[key]:
            keys[key] = ",".join(dict.fromkeys(job.partition("=")[2] for job in jobs))
    action = keys.get("action", "evaluate")
    small = {"run": "done/linear", "runs": "done", "scan": "new.1D", "hydra.sweeper.n_trials": 2}
    small |= {"cv.folds": 2, "cv.repeats": 1, "tune.folds": 2, "permutations": 20}
    keys |= {key: value for key, value in small.items() if key in keys}
    if action not in ("compare", "explain") and "scan" not in keys:
        keys |= TINY | ({"data.seed": 1, "shared_ids": "false"} if action == "predict" else {})
    if action in ("evaluate", "audit", "permute"):
        keys = {"baselines": "[]"} | keys | {"train.epochs": 1}
        keys |= {"figures": "false"} if action == "evaluate" else {}
        keys = {key: value for key, value in keys.items() if (key, value) != ("model", "gnn_lstm")}
        keys |= {"cv.folds": 2} if "cv" not in keys and "experiment" not in keys else {}
        keys |= {"tune.folds": 2} if any(key.startswith("tune.") for key in keys) else {}
    if action == "permute":
        keys["permutations"] = 2
    if keys.get("cv") == "external":
        keys |= {"cv.test_data.seed": 1, "cv.shared_ids": "false"}
    return shlex.join([*flags_of(arguments), *(f"{key}={value}" for key, value in sorted(keys.items()))])


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """Two finished runs."""
    folder = tmp_path_factory.mktemp("done")
    with chdir(folder):
        for model in ("linear", "svm"):
            tiny = (f"{key}={value}" for key, value in TINY.items())
            run(*tiny, f"model={model}", "cv.folds=2", "baselines=[]", f"out=runs/{model}")
    return folder / "runs"


@pytest.fixture
def reader(monkeypatch, no_figures):
    """The folder of somebody who has the examples, and has saved each block that names its file."""
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("__pycache__"))
    for page in PAGES:
        for name, code in page.blocks("yaml") + page.blocks("python"):
            if name:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(code)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(identity, "_imported", {})
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    here = Path.cwd()
    yield
    for path in here.rglob("*.py"):
        if str(here) in str(getattr(sys.modules.get(path.stem), "__file__", "")):
            del sys.modules[path.stem]


def test_the_commands_are_found():
    assert {"fmri-run", "fmri-run action=reproduce experiment=paper_gnn_lstm"} < set(OURS)
    assert len(OURS) > 50
    assert {"make demo", "make test"} < set(README.commands)


@pytest.mark.parametrize("command", [c for c in OURS if re.search("|".join([r"data\b", *NOT_RUN]), c)])
def test_a_command_has_valid_settings_as_written(command, reader, monkeypatch):
    """The others are run with all their settings below."""
    arguments = tidy(shlex.split(re.sub(r"<(\w+)>", r"\1", command))[1:])
    overrides = [one_job(override) for override in overrides_of(arguments)]
    if {"-cd", "--config-dir"} & set(arguments):
        overrides.append(f"hydra.searchpath=['{Path(flags_of(arguments)[-1]).resolve()}']")
    if "action=reproduce" not in overrides:
        monkeypatch.syspath_prepend("my_conf/model")
        assert Experiment.of(compose(overrides)).source.name in options_of("data")
        return
    monkeypatch.setattr("fmri_cli.actions.paper_runs.Runs.plan", lambda *_: None)
    assert main(*arguments, "dry_run=true") == 0


@pytest.mark.parametrize("command", list(dict.fromkeys(map(on_simulated_data, OURS))), ids=str)
def test_a_command_runs_on_the_simulated_cohort(command, reader, done, capsys):
    for words, why in NOT_RUN.items():
        if words in command:
            pytest.skip(f"only its settings are checked: {why}")
    shutil.copytree(done, "done")
    if "scan=" in command:
        scans = cohort_of(*(f"{key}={value}" for key, value in TINY.items()), "data.seed=1").series
        np.savetxt("new.1D", scans["simulated"][0])
    status = main(*shlex.split(command))
    shown = capsys.readouterr()
    assert status == 0, shown.err
    assert shown.out


def test_the_benchmarks_and_extras_that_are_named_exist():
    from benchmarks.__main__ import BENCHMARKS

    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for command in COMMANDS:
        if command.startswith("python -m benchmarks "):
            for name in (word for word in shlex.split(command)[3:] if word[0] not in "-<"):
                assert any(known.startswith(name) for known in BENCHMARKS), command
        elif command.startswith("pip install"):
            assert set(re.findall(r"\[(\w+)\]", command)) <= extras.keys(), command


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks("python")], ids=str)
def test_the_python_examples_run(page, reader):
    names = {}
    for _, code in page.blocks("python"):
        exec(code.replace("abide1", "synthetic"), names)
    assert names.keys() - {"__builtins__"}


def test_the_readme_shows_what_the_demo_prints(no_figures, capsys):
    def shape(line):
        return re.sub(r"\s+", " ", re.sub(r"-[0-9a-f]{10}\b|[-+]?\d[\d.]*", "0", line)).strip()

    run("data.size=24", "cv.folds=2", "train.epochs=1")
    printed = [shape(line) for line in capsys.readouterr().out.splitlines()]
    ((_, shown),) = README.blocks("text")
    *table, answer, folder = shown.replace("\n  ", " ").splitlines()
    for line in (*table, folder):
        assert shape(line) in printed
    assert shape(answer).partition(", and ")[0] == printed[-2].partition(", and ")[0]


def test_no_command_has_a_sign_that_a_shell_would_take():
    """zsh refuses bare brackets, and bash takes parentheses and braces."""
    lines = [line for page in PAGES for line in page.command_lines]
    bare = {line: re.sub(r"""'.*?'|".*?"| #.*""", "", line) for line in lines}
    assert [line for line in lines if re.search(r"[][(){}*?]", bare[line])] == []


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_resolve_and_yaml_parses(page):
    for link in page.links:
        name, _, anchor = link.partition("#")
        target = (page.path.parent / name).resolve() if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors, link
    for path in page.spans:
        if re.fullmatch(r"(tests|benchmarks|conf|fmri_cli)/[\w/.]+", path):
            assert (ROOT / path).exists(), path
    assert all(yaml.safe_load(code) for _, code in page.blocks("yaml"))


def test_every_page_is_linked_from_the_readme_or_the_list_of_models():
    pages = (README, Page(ROOT / "docs/models.md"))
    linked = {(page.path.parent / link.partition("#")[0]).resolve() for page in pages for link in page.links}
    assert not [str(page) for page in PAGES[1:] if page.path not in linked]


def keys_in(spans):
    """The keys that these pieces of code name. `.step` continues the key before it."""
    key = ""
    for word in (word.strip("'\"+:").partition("=")[0] for span in spans for word in span.split()):
        key = key.rpartition(".")[0] + word if word.startswith(".") and key.count(".") == 2 else word
        yield key


def test_every_key_is_documented():
    named = {key for page in PAGES for key in keys_in(page.spans + page.commands)}
    patterns = (re.fullmatch(r"(\w+\.\w+\.|as_published\.)<\w+>", key) for key in named)
    families = tuple(pattern[1] for pattern in patterns if pattern)
    named |= {key.rpartition(".")[0] for key in named}
    assert [key for key in built_in_keys() if key not in named and not key.startswith(families)] == []


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_documented_keys_and_options_exist(page):
    known = {key.rsplit(".", cut)[0] for key in built_in_keys() for cut in range(3)}
    known |= {"cv.test_data", "data.name", "model.name", "model._target_"}
    known.add("model.asymmetry_weight")  # a tensor in a saved fit
    own = page.path.name == "own-model.md"  # its models have keys of their own
    for key in keys_in(span for span in page.spans if "(" not in span):
        if re.fullmatch(r"(tune\.)?(data|cv|train|features|harmonize|protocol|model)(\.\w+)+", key):
            key = key.removeprefix("tune.").replace("cv.test_data.", "data.")
            assert key in known or key.endswith((".py", ".csv")) or (own and key.startswith("model.")), key
    for group, option in re.findall(rf"`({'|'.join(GROUPS)})=(\w+)`", page.prose):
        assert option in options_of(group) or own, f"{group}={option}"


def test_each_shared_key_is_explained_once_with_its_default():
    """The keys of one source, model or action are another matter: several may use one name."""
    keys, rows = built_in_keys(), Counter()
    for page in PAGES:
        for row in page.key_rows:
            named = list(keys_in(re.findall("`(.*?)`", row["Key"])))
            if len(named) == 1 and (default := re.fullmatch("`([^`]*)`|([\\d.]+)", row.get("Default", ""))):
                given = [str(value) for value in keys.get(named[0], {}).values()]
                stated = str(yaml.safe_load(default[1] or default[2]))
                assert stated in given or not given or "${" in given[0] or "<" in stated, f"{page}: {row}"
            if page.path.parent.name != "models" and row.get("Meaning"):
                rows.update(key for key in named if list(keys.get(key, ())) == [""] and key != "out")
    assert [key for key, count in rows.items() if count > 1] == []


def test_the_help_and_the_manual_list_every_option():
    template = (CONF / "hydra/help/fmri_run.yaml").read_text()
    named = {word for page in PAGES for span in page.spans for word in re.split("[= ]", span)}
    for group in GROUPS:
        assert f"  {group}: {', '.join(options_of(group))}\n" in template
        assert set(options_of(group)) <= named
