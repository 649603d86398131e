import graphlib
import re
import sys
from pathlib import Path

import grimp

import thetakit
from tests.lower_bounds import oldest_pins

DISTRIBUTIONS = {"PIL": "pillow", "sklearn": "scikit_learn", "yaml": "pyyaml"}
# Each is a part of a declared library, which chooses its version.
PARTS = {"cycler": "matplotlib", "llvmlite": "numba", "pydantic": "fastapi", "pydantic_core": "fastapi"}
# Imported only when thetakit runs inside it.
HOSTS = {"IPython"}


def test_whatever_the_source_imports_is_declared_with_a_lower_bound():
    source = "\n".join(file.read_text(encoding="utf-8") for file in Path(thetakit.__file__).parent.rglob("*.py"))
    statements = re.findall(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?$|from (\w+)[\w.]* import )", source, re.MULTILINE)
    imported = {"".join(names) for names in statements} - sys.stdlib_module_names - {"thetakit", *HOSTS}
    declared = {pin.partition("==")[0].replace("-", "_") for pin in oldest_pins()}
    assert "torch" in imported
    assert {(DISTRIBUTIONS | PARTS).get(name, name) for name in imported} <= declared


def test_no_modules_import_each_other_in_a_cycle_even_for_their_types():
    graph = grimp.build_graph("thetakit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
