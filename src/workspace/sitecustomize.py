"""Makes Python import a worktree's code where an editable install points at the folder it was cut from."""

import importlib.machinery
import importlib.util
import json
import os
import sys


def _moved(path: str) -> str:
    """The worktree's counterpart of a path in a source folder; any other path as it is."""
    real = os.path.realpath(path)
    worktree, *sources = json.loads(os.environ.get("LOOPGATE_WORKTREE_PATHS", '[""]'))
    if "-packages" in real or _inside(real, worktree):
        return path
    for source in sources:
        # An interpreter that is kept in the project is not the project's code.
        interpreters = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
        own = [prefix for prefix in interpreters if prefix.startswith(source + os.sep)]
        if _inside(real, source) and not any(_inside(real, prefix) for prefix in own):
            return str(worktree + real[len(source) :])
    return path


def _inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _redirect(finder: object) -> None:
    """Wraps an import hook, which is how setuptools, hatch and others map a package to its source."""
    find_spec = getattr(finder, "find_spec", None)
    if find_spec is None:
        return

    def find_in_worktree(name: str, *args: object, **kwargs: object) -> object:
        spec = find_spec(name, *args, **kwargs)
        if spec is None or not spec.has_location:
            return spec
        origin = _moved(spec.origin)
        if origin == spec.origin:
            return spec
        return importlib.util.spec_from_file_location(name, origin) if os.path.exists(origin) else None

    finder.find_spec = find_in_worktree  # type: ignore[attr-defined]


def _install() -> None:
    sys.path[:] = [_moved(entry) if os.path.isabs(entry) else entry for entry in sys.path]
    machinery = importlib.machinery
    for finder in sys.meta_path:
        if finder not in (machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder):
            _redirect(finder)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            for folders in getattr(module, "NAMESPACES", {}).values():
                folders[:] = map(_moved, folders)
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: _moved(folder) for package, folder in mapping.items()})

    # This file hides the installation's own, which still has to run.
    here = os.path.dirname(__file__)
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    hidden = machinery.PathFinder.find_spec("sitecustomize", later)
    if hidden is not None and hidden.loader is not None:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


_install()
