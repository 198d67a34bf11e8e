"""There is no import circle, counting imports inside functions, those for type checkers, and those by name."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import dfonnx
from dfonnx.commands.table import COMMANDS
from dfonnx.measures.table import MEASURES, READING
from dfonnx.options import techniques

PACKAGE = Path(dfonnx.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}
TABLES = {name: each for name, each in vars(techniques).items() if isinstance(each, dict) and name.isupper()}


def imports_of(source):
    """A table's lines count as imports of each module that loads from that table."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                whole if (whole := f"{node.module}.{alias.name}") in SOURCES else node.module for alias in node.names
            )
        elif isinstance(node, ast.Constant) and str(node.value).startswith("dfonnx."):
            yield node.value.partition(":")[0]
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    lines = [line for name in TABLES.keys() & named for line in TABLES[name].values()]
    lines += [line for line in MEASURES.values() if ("READING" if line.kind == READING else "MEASURES") in named]
    if re.search(r"(?<!json)(?<!np)\.load\(\)", source):
        yield from (f"{line.package}.{line.target.partition(':')[0]}" for line in lines if hasattr(line, "target"))
    for file in re.findall(r'module_of\(.*"(\w+)"\)', source):
        yield from (f"dfonnx.commands.{command}.{file}" for command in COMMANDS)


def check(sources):
    graph = {name: (set(imports_of(source)) & sources.keys()) - {name} for name, source in sources.items()}
    graphlib.TopologicalSorter(graph).prepare()
    return graph


def test_there_is_no_circle():
    graph = check(SOURCES)
    assert "dfonnx.research.robot" in graph["dfonnx.commands.fuzz.search"]
    assert "dfonnx.commands.scan.run" in graph["dfonnx.api.functions"]


@pytest.mark.parametrize(
    "line", ['importlib.import_module("dfonnx.report.view")', "if TYPE_CHECKING: import dfonnx.report.view"]
)
@pytest.mark.slow
def test_a_circle_is_noticed(line):
    with pytest.raises(graphlib.CycleError):
        check(SOURCES | {"dfonnx.runs.result": f"{SOURCES['dfonnx.runs.result']}\n{line}"})


def test_every_line_of_a_table_names_something():
    pytest.importorskip("torch")
    lines = [line for table in (*TABLES.values(), MEASURES) for line in table.values() if hasattr(line, "target")]
    assert len(lines) > 80 and all(callable(line.load()) for line in lines)
