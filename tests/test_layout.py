"""The parts of the package, and the direction of their imports."""

import ast
from pathlib import Path

import pytest

import captum_mip

PACKAGE = Path(captum_mip.__file__).parent
# Each part may import only from those before it.
PARTS = [
    "_warn",
    "_checks",
    "_lp",
    "_region",
    "_model",
    "conditions",
    "_rows",
    "_boxes",
    "_maps",
    "_api",
    "patches",
    "ranges",
    "metrics",
    "plots",
    "tables",
    "llm",
    "__init__",
]


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_the_top_has_at_most_twelve_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 12


def test_imports_run_one_way():
    for path, name in imports(PACKAGE):
        if name.startswith("captum_mip."):
            own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
            assert PARTS.index(name.split(".")[1]) <= PARTS.index(own), f"{path} imports {name}"


@pytest.mark.parametrize(
    "folder, foreign",
    [
        (PACKAGE / "_lp", ("torch", "captum.")),
        (PACKAGE / "_model", "captum_mip._lp"),
        (PACKAGE / "_rows", "captum_mip._lp"),
        (Path(__file__).parent, "benchmarks"),
    ],
    ids=["lp", "model", "rows", "tests"],
)
def test_a_part_does_not_know_what_is_foreign_to_it(folder, foreign):
    assert not [name for _, name in imports(folder) if name.startswith(foreign)]
