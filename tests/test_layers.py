"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from pathlib import Path

import bev

ORDER = "cli pipelines training export liftsplat videodepth flow stereo nn ops".split()
ORDER += "runtime planning metrics datasets sim viz geometry".split()
TORCH_FREE = ["flow", "stereo", *ORDER[ORDER.index("runtime") :]]
PACKAGE = Path(bev.__file__).parent


def test_imports_point_down():
    upward = set()
    for path in PACKAGE.glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            parts = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
            if parts[:1] == ["bev"] and parts[1] in ORDER[: ORDER.index(path.parent.name)]:
                upward.add((f"{path.parent.name}.{path.stem}", parts[1]))
    assert upward == {("runtime.model", "liftsplat")}


def loaded_after(code):
    program = f"import sys\n{code}\nprint(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    ).stdout.split()


def test_the_bottom_group_imports_no_torch():
    modules = [
        f"bev.{layer}.{path.stem}"
        for layer in TORCH_FREE
        for path in (PACKAGE / layer).glob("[!_]*.py")
    ]
    modules = [name for name in modules if not name.endswith((".network", ".task", ".checkpoints"))]
    assert not {"torch", "scipy", "matplotlib"} & set(loaded_after(f"import {', '.join(modules)}"))


def test_help_imports_nothing_heavy():
    assert not {"torch", "numpy", "cv2"} & set(loaded_after("import bev.cli"))
