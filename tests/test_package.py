import ast
import subprocess
import sys
from pathlib import Path

import pytest

import advgeom

PACKAGE = Path(advgeom.__file__).parent
MAY_IMPORT = {
    "theory": set(),
    "data": set(),
    "text": {"theory", "data"},
    "vision": {"theory", "data"},
    "claims": {"theory"},
    "experiments": {"theory", "data", "text", "vision"},
}


def test_importing_the_package_does_not_load_torch():
    code = "import sys, advgeom, advgeom.data; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_export_exists():
    assert all(callable(getattr(advgeom, name)) for name in advgeom.__all__)
    assert not hasattr(advgeom, "missing")


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    imported = {
        node.module.split(".")[1]
        for path in (PACKAGE / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("advgeom.")
    }
    assert imported & (MAY_IMPORT.keys() - {layer}) <= MAY_IMPORT[layer]
