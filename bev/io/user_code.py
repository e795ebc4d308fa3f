"""Code of the user's own, which only the user names: no file that bev reads can make it run."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from bev.errors import InputError, unknown

_REFERENCE = re.compile(r"(?P<module>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_]\w*)")


def names_code(text: str | Path) -> bool:
    """Whether a command's argument is `FILE.py:NAME` or `package.module:NAME`, and not a path."""
    return bool(_REFERENCE.fullmatch(str(text))) and not Path(text).exists()


def code_file(reference: str | Path | None) -> Path | None:
    """The file of a `FILE.py:NAME`, which is among a command's inputs."""
    match = _REFERENCE.fullmatch(str(reference))
    return Path(match["module"]) if match and match["module"].endswith(".py") else None


def import_object(reference: str | Path) -> Any:
    """The object that `FILE.py:NAME` or `package.module:NAME` names."""
    match = _REFERENCE.fullmatch(str(reference))
    if not match:
        raise InputError(f"'{reference}' names no code; write FILE.py:NAME or package.module:NAME")
    file = code_file(reference)
    module = _import_file(file) if file else _import_module(match["module"])
    if not hasattr(module, match["name"]):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(f"{match['module']}: {unknown('name', match['name'], public)}")
    return getattr(module, match["name"])


def _import_module(name: str) -> ModuleType:
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        raise InputError(f"no module '{name}' is installed; for a file, write {name}.py:NAME")
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Under its own name, with its folder on the path as a script has, for loader processes."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    path = path.resolve()
    loaded = sys.modules.get(path.stem)
    if loaded and getattr(loaded, "__file__", None) == str(path):
        return loaded
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    specification = importlib.util.spec_from_file_location(path.stem, path)
    assert specification and specification.loader
    module = importlib.util.module_from_spec(specification)
    sys.modules.setdefault(path.stem, module)  # a library of the same name keeps its place
    specification.loader.exec_module(module)
    return module
