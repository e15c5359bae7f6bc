"""Finding the code that a plugin depends on, so that edits elsewhere in its file do not count."""

import ast


def reachable(source: str, names: set[str]) -> str:
    """Return the source of the top-level statements that define `names`, and of all that those
    depend on. The statements are sorted, so the text suits a checksum and may not run.

    A statement that does more than define a name is always included, as it may affect anything.
    """
    statements = [x for each in ast.parse(source).body for x in _split_imports(each)]
    wanted, kept = set(names), set[int]()
    while new := [
        number
        for number, statement in enumerate(statements)
        if number not in kept and ((own := _defined(statement)) is None or own & wanted)
    ]:
        kept.update(new)
        wanted |= {name for number in new for name in _mentioned(statements[number])}
    return "\n".join(sorted({ast.unparse(statements[number]) for number in kept}))


def _split_imports(statement: ast.stmt) -> list[ast.stmt]:
    """Split an import of several names into one import for each."""
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [x], statement.level) for x in statement.names]
    return [statement]


def _defined(statement: ast.stmt) -> set[str] | None:
    """Return the names that a statement defines, or None if it does more than define names."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom) and statement.names[0].name != "*":
        return {statement.names[0].asname or statement.names[0].name.partition(".")[0]}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [x.id for x in targets if isinstance(x, ast.Name)]
        return set(names) if len(names) == len(targets) else None
    return None


def _mentioned(statement: ast.stmt) -> set[str]:
    """Return the names that a statement uses. Attributes and strings count too, because either
    may refer to a definition in a neighbouring file."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.alias: "name", ast.Constant: "value"}
    nodes = (node for node in ast.walk(statement) if type(node) in fields)
    return {str(getattr(node, fields[type(node)])) for node in nodes}
