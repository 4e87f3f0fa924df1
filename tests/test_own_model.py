"""Models that live outside the package: the three examples, the forms that users write, and mistakes."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fmri_cli.actions import predict
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import CONF, compose, own_folders
from fmri_cli.core.errors import UserError
from fmri_cli.models.base import Shapes
from fmri_cli.own_configs import fault_in_command
from fmri_cli.training import identity
from fmri_cli.training.store import load_fit
from tests.helpers import QUICK, ROOT, SMALL, command, prepare, read, run, score
from tests.own_models import EXAMPLES, run_mine, write

pytestmark = pytest.mark.usefixtures("no_figures", "own")
DENSE = """
class Net(nn.Module):
    inputs = ("edges",)

    def __init__(self, shapes):
        super().__init__()
        self.layer = nn.Linear(shapes.inputs["edges"][0], shapes.classes)

    def forward(self, edges):
        return self.layer(edges)
"""


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_learns_and_its_saved_fit_predicts_the_same(name):
    overrides = [f"model={name}", "cv.folds=3", "train.epochs=25", "features.standardise=false"]
    assert score(run(*overrides[:-1], "baselines=[]")) > 0.75
    overrides += [*SMALL, "data.classes=3", "train.epochs=2"]
    fit = load_fit(run(*overrides, "baselines=[]") / f"fits/{name}/repeat0-fold0.json")
    recipe, cohort, _, engine = prepare(*overrides)
    model = recipe.build(fit.shapes).eval()
    model.load_state_dict({key[6:]: torch.tensor(values) for key, values in fit.state.items()})
    batch = engine.inputs(recipe, cohort).batch(recipe.inputs, torch.tensor(cohort.rows(fit.split.test)))
    np.testing.assert_allclose(model(**batch).detach().softmax(-1), fit.probabilities, atol=1e-6)


def test_the_command_finds_models_and_baselines_also_in_spawned_workers(own, monkeypatch):
    Path("sitecustomize.py").write_text(
        "from fmri_cli.core import parallel\n"
        "parallel.cores, parallel.wait_until_safe_to_fork = lambda: 2, lambda: False\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{Path.cwd()}:{ROOT}")
    write(own, DENSE + "import multiprocessing; open(multiprocessing.current_process().name, 'w').close()")
    (own / "model/mine.py").rename(own / "mine.py")  # the config folder serves too
    overrides = [*SMALL, *QUICK, "cv.folds=2", "baselines=[selected_edges]", "out=run"]
    status, _, errors = command("model=mine", *overrides, f"--config-dir={own}")
    assert status == 0, errors
    assert list(Path().glob("SpawnProcess-*"))
    assert set(read("run", "metrics.csv")["model"]) == {"mine", "selected_edges"}


def test_own_models_are_baselines_under_their_files_names(own):
    shutil.copy(own / "model/selected_edges.yaml", own / "model/copied.yaml")
    names = ["edge_mlp", "selected_edges", "copied"]
    folder = run("model=majority", *SMALL, *QUICK, f"baselines=[{','.join(names)}]")
    assert list(read(folder, "baselines.csv")["model"].unique()) == names


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_edit_is_a_new_identity_but_not_for_the_code_that_already_runs(name, own):
    def hashed(recipe):
        return identity.recipe_identity(recipe, "fp32")

    def recipe():
        return Experiment.of(compose([f"model={name}", "baselines=[]"])).model

    running = recipe()
    before, path = hashed(running), own / f"model/{name}.py"
    assert hashed(recipe()) == before
    path.write_text(path.read_text() + "EDITED = True\n")
    assert hashed(running) == before
    assert hashed(recipe()) != before
    assert sys.modules[name].EDITED


@pytest.mark.parametrize("name", ["model/linear.yaml", "model/linear.yml", "cv/site.yaml", "config.yaml"])
def test_a_config_that_a_built_in_one_hides_is_an_error(name, own):
    (own / name).parent.mkdir(exist_ok=True)
    (own / name).write_text("name: mine\n")
    with pytest.raises(UserError, match=f"same name as .*{name}"):
        run(*SMALL, *QUICK)


def test_the_built_in_folder_is_not_the_users(own):
    assert own_folders() == [own.resolve()]
    assert CONF not in own_folders()


def test_a_python_file_that_another_module_hides_is_an_error(own):
    write(own, DENSE, "random.Net")
    (own / "model/mine.py").rename(own / "model/random.py")
    with pytest.raises(UserError, match=r"in place of .*random\.py\. Rename yours"):
        run_mine()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Net(nn.Module):", "class Net(nn.Module)", r"SyntaxError: .*\n.*mine\.py, line 4: class Net"),
        ("class Net", "import absent\nclass Net", r"No module named 'absent'\n.*mine\.py, line 4"),
        ("class Net", "class Other", "mine has no Net. It defines Other"),
        ('    inputs = ("edges",)', "", "class attribute `inputs`"),
        ('("edges",)', '("edge",)', "Net.inputs names edge. Choose from: connectivity"),
        ("self, edges", "self, edges, series", "missing a required argument: 'series'"),
        ("self, shapes", "self", "must take `shapes` first"),
        ("self, shapes", "self, shapes, hidden", "model.hidden must be set"),
        ('inputs["edges"]', 'inputs["series"]', r"could not be built.*KeyError: 'series'\n.*line 9"),
        ("layer(edges)", "layer(edges.T)", r"failed on a batch.*RuntimeError.*\n.*mine\.py, line 12"),
        ("shapes.classes", "1", r"returned \(3, 1\) for 3 scans.*shape \(3, 2\)"),
        ("shapes.classes", "5", r"returned \(3, 5\) for 3 scans"),
        ("layer(edges)", "layer(edges), edges", r"returned \(3, 2\) and \(3, 21\)"),
        ("return self", "self", "returned NoneType"),
    ],
)
def test_a_mistake_in_the_code_gets_a_message(old, new, message, own):
    write(own, DENSE.replace(old, new))
    with pytest.raises(UserError, match=message):
        run_mine()


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("name: mine\n_target_: absent.Net", "there is no absent.py. Put it beside the YAML"),
        ("name: mine\n_target_: mine.py", "without .py"),
        ("name: mine\n_target_: Net", "as in my_model.MyModel"),
        ("name: mine\n_target_: mine.Net\nwidth: 3", "There is no setting model.width"),
        ("name: mine", "model._target_ must be set"),
        ("_target_: mine.Net", "model.name must be set"),
        ("model:\n  name: mine\n  _target_: mine.Net", "must begin with the line `# @package _global_`"),
        ("name: mine\n_target_: textwrap.dedent\ntext: a", "a function in a file of your own"),
        ("name: mine\n_target_: sklearn.linear_model.Ridge", "is no classifier"),
        ("name: mine\n_target_: sklearn.svm.SVC\nC: -1", "could not be fitted.*'C' parameter"),
    ],
)
def test_a_mistake_in_the_yaml_gets_a_message(yaml, message, own):
    write(own, DENSE)
    (own / "model/mine.yaml").write_text(yaml)
    with pytest.raises(UserError, match=message):
        run_mine()


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("saved.yaml", lambda text: text.encode("utf-8-sig"), "byte order mark"),
        ("saved.yaml", lambda text: text.encode("utf-16"), "is not in UTF-8"),
        ("saved.yaml", lambda text: text.replace("  hidden", "\thidden").encode(), "not valid YAML.*line 9"),
        ("saved.yaml", lambda text: f"# Mine\n{text}".encode(), "as its very first line"),
        ("saved.yml", str.encode, "end in .yaml"),
    ],
)
def test_a_yaml_file_that_hydra_cannot_read_is_named_with_the_cause(name, save, message, own):
    (own / "model" / name).write_bytes(save((own / "model/edge_mlp.yaml").read_text()))
    assert re.search(message, fault_in_command(["-m", "model=linear,saved", "-c", "job", "-cd", str(own)]))
    assert fault_in_command(["model=edge_mlp", f"--config-dir={own}"]) is None
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        Experiment.of(compose(["baselines=[saved]"]))


def test_lazy_layers_defaults_of_any_type_and_open_keywords(own):
    code = DENSE.replace("self, shapes", "self, shapes, act: nn.Module = nn.ReLU(), **more")
    write(own, re.sub(r"Linear\(.*\)", "LazyLinear(shapes.classes, **more)", code), keys="bias: false")
    assert load_fit(run_mine() / "fits/mine/repeat0-fold0.json").state.keys() == {"model.layer.weight"}


GRAPH = """
from torch_geometric.nn import GCNConv, global_mean_pool

class Net(nn.Module):
    def __init__(self, nfeat: int, out_channels=8, num_classes=2):
        super().__init__()
        self.conv, self.layer = GCNConv(-1, out_channels), nn.Linear(out_channels, num_classes)
        self.nfeat = nfeat

    def forward(self, data):
        self.seen = data
        x = self.conv(data.x, data.edge_index, data.edge_weight)
        return self.layer(global_mean_pool(x, data.batch)).log_softmax(-1)
"""


def test_a_graph_model_gets_each_scans_nodes_and_edges(own):
    from torch_geometric.utils import to_dense_adj

    write(own, GRAPH, keys="nfeat: regions")
    assert "p_control" in read(run_mine("data.classes=3"), "predictions.csv")
    recipe, cohort, _, engine = prepare("model=mine", *SMALL)
    batch = engine.inputs(recipe, cohort).batch(recipe.inputs, torch.arange(4))
    batch["graph"][1] = 0  # a scan with no edges
    model = recipe.build(Shapes.of(3, batch))
    assert model(**batch).shape == (4, 3)
    assert (model.network.nfeat, model.network.layer.in_features, model.eager) == (7, 8, True)
    seen = model.network.seen
    assert torch.equal(seen.x, batch["connectivity"].flatten(0, 1))
    assert torch.equal(to_dense_adj(seen.edge_index, seen.batch, seen.edge_attr)[..., 0], batch["graph"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("global_mean_pool(x, data.batch)", "x", r"returned \(21, 2\) for 3 scans"),
        ("self, data", "self, x, edge_index, pos", "forward asks for pos"),
    ],
)
def test_a_mistake_in_a_graph_model_gets_a_message(old, new, message, own):
    write(own, GRAPH.replace(old, new), keys="nfeat: regions")
    with pytest.raises(UserError, match=message):
        run_mine()


@pytest.mark.parametrize("name", ["sparse_gnn", "selected_edges"])
def test_an_adapted_model_predicts_from_its_run_also_after_a_harmless_edit(name, own):
    trained = run(f"model={name}", *SMALL, *QUICK)
    config = compose(["action=predict", f"run={trained}", *SMALL, "device=cpu", "cache=cache"])
    found, expected = (read(f, "predictions.csv").set_index("person") for f in (predict.run(config), trained))
    np.testing.assert_allclose(found["p_control"], expected.loc[found.index, "p_control"], atol=1e-5)
    path = own / f"model/{name}.py"
    path.write_text(path.read_text() + "EDITED = True\n")
    identity.forget_edited()  # as in a new command
    assert read(predict.run(config), "predictions.csv").set_index("person").equals(found)
