"""The key of a stored result: a hash of its stage, its inputs, and the code that it can run."""

import ast
import copyreg
import hashlib
import inspect
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[2]  # the folder that holds the package
MACHINERY = ("advgeom.store", "advgeom.workers")  # they keep and share out work, and change none
THIS_PROCESS = uuid.uuid4().hex


def digest(items: Iterable[bytes | memoryview]) -> str:
    """Return a short hash of a sequence of byte strings."""
    whole = hashlib.sha256()
    for item in items:
        whole.update(hashlib.sha256(item).digest())
    return whole.hexdigest()[:16]


def model_fingerprint(model: Any) -> str:
    """Return a hash of a torch module's weights.

    Saved detectors hold it, so it must never change.
    """
    uint8 = sys.modules["torch"].uint8
    weights = (weight.cpu().flatten().view(uint8) for weight in model.state_dict().values())
    return digest(weight.numpy().data for weight in weights)


def fingerprint(value: Any) -> str:
    """Return a hash of a value, and of the code that goes with it.

    A function or a class stands for its name, the values that it closes over, and its source. Ours
    has as its source every module that its own imports, and the versions of our libraries. A path
    stands for the contents of its files. An object stands for its class and its attributes, or for
    what its method ``cache_key()`` returns, if it has one.
    """
    done: dict[int, tuple[Any, str]] = {}  # holding a value keeps its id from being reused

    def of(value: Any) -> str:
        if isinstance(value, None | bool | int | float | complex | str | np.generic):
            return repr(value)
        if id(value) not in done:
            done[id(value)] = value, "a cycle"
            parts = map(encoded, _parts(value))
            done[id(value)] = value, digest([type(value).__name__.encode(), *parts])
        return done[id(value)][1]

    def encoded(part: Any) -> bytes | memoryview:
        return part if isinstance(part, bytes | memoryview) else of(part).encode()

    return of(value)


def _parts(value: Any) -> Iterable[Any]:
    match value:
        case bytes():
            return [value]
        case list() | tuple():
            return [type(value), *value]
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case Mapping():
            return [part for pair in value.items() for part in pair]
        case np.ndarray() if not value.dtype.hasobject:
            return [value.dtype.str, value.shape, value.ravel().view(np.uint8).data]
        case pd.DataFrame() | pd.Series():
            return [value.to_csv()]
        case Path():
            return _contents(value)
        case ModuleType():
            return [value.__name__]
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
            settings = [value.__code__.co_firstlineno, value.__defaults__, value.__kwdefaults__]
            return _source(value) + ([] if _is_a_librarys(value) else [settings, cells])
        case type() | BuiltinFunctionType():
            return _source(value)
    return _object_parts(value)


def _contents(path: Path) -> Iterator[Any]:
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as stream:
                yield str(file.relative_to(path)), hashlib.file_digest(stream, "sha256").digest()


def _is_a_librarys(code: Any) -> bool:
    """Return whether a function or a class is neither ours nor the user's own."""
    package = str(code.__module__ or "builtins").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "-packages" in file and package not in ("advgeom", "__main__")
    return is_installed or package in sys.stdlib_module_names


def _source(code: Any) -> list[Any]:
    """Return the name of a function or a class, and what decides how it behaves."""
    module = code.__module__ or "builtins"
    package = module.partition(".")[0]
    name = code.__qualname__
    if package == "advgeom":
        return [module, name, _our_source(module)]
    if _is_a_librarys(code):
        return [module, name, str(getattr(sys.modules.get(package), "__version__", ""))]
    if isinstance(code, type):
        methods = [member for member in vars(code).values() if isinstance(member, FunctionType)]
        return [name, code.__bases__, methods]
    try:
        lines, _ = inspect.findsource(code)  # its whole file, or its cell in a notebook
    except OSError:  # without its source, no other run can tell that it is the same
        lines = [THIS_PROCESS, str(id(code))]
    return [name, "".join(lines)]


@cache
def _our_source(module: str) -> str:
    """Return a hash of one of our modules, of all that it imports, and of our
    libraries' versions.
    """
    found = {module}
    waiting = [module]
    while waiting:
        new = _imports(waiting.pop()) - found
        found |= new
        waiting += new
    sources = [_file_of(name).read_bytes() for name in sorted(found)]
    return digest([_versions().encode(), *sources])


def _file_of(module: str) -> Path:
    path = ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _imports(module: str) -> set[str]:
    """Return the modules of ours that a module imports, at its top or inside a function."""
    found = set()
    for node in ast.walk(ast.parse(_file_of(module).read_bytes())):
        if isinstance(node, ast.ImportFrom) and str(node.module).partition(".")[0] == "advgeom":
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                found.add(name if _file_of(name).exists() else str(node.module))
    return found


@cache
def _versions() -> str:
    """Return the installed version of each library that the package needs."""
    needed = [line for line in metadata.requires("advgeom") or () if "extra ==" not in line]
    return " ".join(metadata.version(re.split(r"[^\w.-]", line)[0]) for line in needed)


def _object_parts(value: Any) -> list[Any]:
    cls, torch = type(value), sys.modules.get("torch")
    if hasattr(cls, "cache_key"):
        return [cls, value.cache_key()]
    if torch and isinstance(value, torch.nn.Module):
        return [model_fingerprint(value), *map(_layer_parts, value.modules())]
    if torch and isinstance(value, torch.Tensor):
        return [str(value.dtype), value.detach().cpu().double().numpy()]
    if cls.__module__.startswith(MACHINERY):
        return [cls]
    if hasattr(value, "__wrapped__"):  # a function under a decorator such as functools.cache
        return [inspect.unwrap(value)]
    if hasattr(value, "__dict__") and not _is_a_librarys(cls):
        return [cls, _attributes(value)]
    reduced = copyreg.dispatch_table.get(cls, lambda value: value.__reduce_ex__(4))(value)
    if isinstance(reduced, str):  # a library's singleton, by its name
        return [cls, reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _attributes(value: Any) -> dict[str, Any]:
    """Return the attributes that are not computed on demand, so that use leaves a hash alone."""
    return {
        name: attribute
        for name, attribute in vars(value).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
    }


def _layer_parts(layer: Any) -> list[Any]:
    """Return what decides a torch layer's output, beside its weights."""
    if not _is_a_librarys(type(layer)):
        inherited = vars(sys.modules["torch"].nn.Module())
        settings = {name: v for name, v in _attributes(layer).items() if name not in inherited}
    else:
        plain = None | bool | int | float | str | tuple
        public = (name for name in vars(layer) if name[0] != "_" and name != "name_or_path")
        settings = {name: v for name in public if isinstance(v := vars(layer)[name], plain)}
    buffers = list(layer.buffers(recurse=False))  # the weights leave out those that are not saved
    return [type(layer), layer.training, layer.extra_repr(), settings, buffers]
