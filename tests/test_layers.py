import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

import ddmx
from ddmx.inference.estimators.registry import list_estimators

LAYERS = [
    *("arrays", "errors", "limits", "names", "responses", "options", "atomic", "parallel", "data"),
    *("solvers", "observation", "models", "theory", "inference", "behavior", "compare", "plot"),
    *("report", "experiments", "cli", "__main__", "__init__"),
]
ROOT = Path(ddmx.__file__).parent
# What ``ddmx.name`` stands for, from the package's list of public names.
PUBLIC = {
    node.names[0].name: (node.module or node.names[0].name).split(".")[0]
    for node in ast.parse((ROOT / "__init__.pyi").read_text()).body
    if isinstance(node, ast.ImportFrom)
}


def names_used(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "ddmx":
            yield f"ddmx.{node.attr}"


@pytest.mark.parametrize(
    "layer", sorted({p.relative_to(ROOT).parts[0] for p in ROOT.rglob("*.py")})
)
def test_imports_point_downward(layer):
    allowed = {*LAYERS[: LAYERS.index(layer.removesuffix(".py")) + 1], "__version__"}
    for path in [ROOT / layer] if layer.endswith(".py") else (ROOT / layer).rglob("*.py"):
        for package, name, *_ in (f"{used}.__version__".split(".") for used in names_used(path)):
            assert package != "ddmx" or PUBLIC.get(name, name) in allowed, f"{path} uses {name}"
            assert layer != "solvers" or package not in ("xarray", "pandas"), path


def home(name):
    """Return the path below the package of the file that holds a dotted name."""
    parts = name.split(".")[1:]
    for size in range(len(parts), 0, -1):
        if ROOT.joinpath(*parts[:size]).with_suffix(".py").is_file():
            return tuple(parts[:size])
        if ROOT.joinpath(*parts[:size]).is_dir():
            return (*parts[:size], "__init__")
    return ("__init__",)


def uses(folder=""):
    """Yield each file with each file that it uses, anywhere in its code or its annotations."""
    for path in (ROOT / folder).rglob("*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts
        yield from ((own, home(name)) for name in names_used(path) if name.startswith("ddmx."))


def test_no_folder_has_a_circle_among_its_files_and_folders():
    graphs = defaultdict(lambda: defaultdict(set))
    for user, used in uses():
        # A package with a stub imports each name only when it is asked for.
        if user != used and not ROOT.joinpath(*used).with_suffix(".pyi").exists():
            depth = next(i for i, part in enumerate(user) if part != used[i])
            graphs[user[:depth]][user[depth]].add(used[depth])
    assert {("data", "reading"), ("inference",), ("experiments",), ("models",)} <= set(graphs)
    for graph in graphs.values():
        graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    ("folder", "barred"),
    [
        ("inference", r"solvers/(wiener|general|density)"),
        ("observation", r"solvers/(wiener|general|density)"),
        ("compare/statistics", r"inference/"),
        *(
            (folder, r"solvers/|observation/|inference/(design|likelihood|estimators/(?!base|reg))")
            for folder in ("compare", "behavior", "plot", "report", "experiments")
        ),
    ],
)
def test_folders_keep_to_the_contracts(folder, barred):
    assert not [pair for pair in uses(folder) if re.match(barred, "/".join(pair[1]))]


def nodes(kinds, folder=""):
    for path in (ROOT / folder).rglob("*.py"):
        found = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kinds))
        yield from ((path.relative_to(ROOT).as_posix(), node) for node in found)


@pytest.mark.parametrize("folder", ["inference", "observation"])
def test_no_parameter_of_a_diffusion_is_named(folder):
    named = {name for model in ddmx.list_models() for name in ddmx.get_model(model).parameters}
    named -= {"t0", "st0"}
    assert not [(path, n.value) for path, n in nodes(ast.Constant, folder) if n.value in named]
    rows = {"Z", "SZ", "A", "NOISE", "V", "SV", "DIFFUSION_ROWS"}
    assert not [(path, n.name) for path, n in nodes(ast.alias, folder) if n.name in rows]


def test_no_estimator_is_told_by_its_name():
    assert not [
        (path, node.lineno)
        for path, node in nodes((ast.Compare, ast.MatchValue, ast.Dict, ast.Set, ast.List))
        if not path.startswith("inference/estimators/")
        and any(getattr(part, "value", 0) in list_estimators() for part in ast.walk(node))
    ]
