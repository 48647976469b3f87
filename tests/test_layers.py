import ast
from pathlib import Path

import pytest

import ddmx

LAYERS = [
    *("arrays", "atomic", "errors", "limits", "options", "parallel"),
    *("data", "solvers", "observation", "models"),
    *("theory", "inference"),
    *("behavior", "compare", "plot", "report", "experiments", "cli", "__main__", "__init__"),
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
