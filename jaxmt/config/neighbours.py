"""Finding the files that a user's Python file needs, by reading it and without running it."""

import ast
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def with_neighbours(path: Path) -> list[Path]:
    """Return the file, and the files beside it that its import statements lead to."""
    found = [path.resolve()]
    for file in found:
        for node in ast.walk(_parsed(file)):
            names = [x.name for x in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            for top in {name.partition(".")[0] for name in names} - {"", "jaxmt"}:
                own = [*found[0].parent.glob(f"{top}.py"), *found[0].parent.glob(f"{top}/**/*.py")]
                found += [x for x in own if x not in found]
    return found


def needed_files(path: Path) -> list[Path]:
    """Return the file and all that it is seen to need: its neighbours, the Python files that any of
    them names, as for `runpy.run_path`, and the files that any of them lists in `FILES`.

    Only relative paths count, and they start from the folder of the file that has them.
    """
    code, data = with_neighbours(path), list[Path]()
    for file in code:
        module = _parsed(file)
        data += _files_named(list(_listed_in_files(module)), file.parent)
        texts = [x.value for x in ast.walk(module) if isinstance(x, ast.Constant)]
        scripts = [text for text in texts if isinstance(text, str) and text.endswith(".py")]
        for script in _files_named(scripts, file.parent):
            code += [x for x in dict.fromkeys([script, *with_neighbours(script)]) if x not in code]
    return code + data


def _listed_in_files(module: ast.Module) -> Iterator[str]:
    """Yield the paths that a module spells out in its assignments to `FILES`."""
    for statement in module.body:
        nodes = list(ast.walk(statement))
        is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
        names = (x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
        if is_assignment and "FILES" in names:
            constants = (x.value for x in nodes if isinstance(x, ast.Constant))
            yield from (value for value in constants if isinstance(value, str))


def _files_named(texts: list[str], folder: Path) -> list[Path]:
    """Return the files that those of the texts name which are paths relative to the folder."""
    paths = (os.path.normpath(folder / text) for text in texts if not os.path.isabs(text))
    return [Path(path) for path in paths if os.path.isfile(path)]


def _parsed(file: Path) -> ast.Module:
    """Return a file's syntax tree, which is empty if it cannot be read. Such a file may never be
    imported, and if it is, that gives the better error."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return ast.parse(file.read_bytes())
    return ast.Module([], [])
