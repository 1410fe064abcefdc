"""Finds definitions in a source file, and cuts them out without changing their lines and columns."""

import ast
import functools
import linecache
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from warmfleet.airflow.functions.code.uses import Uses, chain_of, uses_of

Def = ast.FunctionDef | ast.AsyncFunctionDef
Scope = ast.Module | Def

# Put before an indented statement so that it parses. Removing the indentation would change its multi-line strings.
_OPENER = "if True:\n"
_files: dict[str, "SourceFile"] = {}


@dataclass(frozen=True)
class Excerpt:
    """Source that parses by itself. Its line 1 is line `first_line` of its file."""

    source: str
    first_line: int

    def uses(self, *, evaluates_annotations: bool = False) -> Uses:
        return _uses(self.source, evaluates_annotations)

    def meaning(self) -> str:
        """Return what the source says, without its comments, layout and indentation."""
        body = ast.parse(self.source).body
        return ast.unparse(body[0].body[0] if self.source.startswith(_OPENER) else body[0])  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=4096)
def _uses(source: str, evaluates_annotations: bool) -> Uses:
    return uses_of(source, evaluates_annotations=evaluates_annotations)


def source_file(filename: str, namespace: dict[str, Any]) -> "SourceFile | None":
    """Return the parsed file of a module, or None if it has no readable source."""
    linecache.checkcache(filename)
    lines = linecache.getlines(filename, namespace)
    if filename not in _files or _files[filename].lines is not lines:
        try:
            _files[filename] = SourceFile(filename, lines)
        except (SyntaxError, ValueError):
            return None
    return _files[filename] if lines else None


class SourceFile:
    """A parsed file, with an index of its statements."""

    def __init__(self, filename: str, lines: list[str]) -> None:
        self.filename = filename
        self.lines = lines
        self.tree = ast.parse("".join(lines), filename)
        self.classes: dict[str, list[ast.ClassDef]] = defaultdict(list)  # by qualified name
        self._defs: dict[tuple[int, str], Def] = {}
        self._parents: dict[ast.AST, ast.AST] = {}
        self._bindings: dict[tuple[Scope, str], list[ast.stmt]] = defaultdict(list)
        self._changes: dict[tuple[Scope, str], list[ast.stmt]] = defaultdict(list)
        self._index(self.tree, self.tree, "")
        self.evaluates_annotations = not any(
            getattr(each, "module", None) == "__future__" for each in self.bindings(self.tree, "annotations")
        )

    def bindings(self, scope: Scope, name: str) -> list[ast.stmt]:
        """Return the statements of a scope that assign, define, import or delete the name."""
        return self._bindings.get((scope, name), [])

    def changes(self, scope: Scope, name: str) -> list[ast.stmt]:
        """Return the statements of a scope that change the named object in place, as `name.add(1)` does."""
        return self._changes.get((scope, name), [])

    def scopes_changing(self, name: str) -> list[Scope]:
        """Return the scopes that have such statements."""
        return [scope for scope, each in self._changes if each == name]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the statements around a statement, from the innermost to the module."""
        while parent := self._parents.get(node):
            yield (node := parent)

    def scopes_around(self, node: ast.AST) -> list[Scope]:
        """Return the scopes whose names a statement or a lambda sees, the innermost first."""
        return [each for each in self.ancestors(node) if isinstance(each, Scope)]

    def function_of(self, code: CodeType) -> Def | ast.Lambda | None:
        if code.co_name != "<lambda>":
            return self._defs.get((code.co_firstlineno, code.co_name))
        found = self._lambdas.get(code.co_firstlineno, [])
        if len(found) > 1:
            found = [each for each in found if self._compiles_to(each, code)]
        return found[0] if len({ast.dump(each) for each in found}) == 1 else None

    def excerpt(
        self, node: ast.stmt | ast.Lambda, *, decorators: int | None = None, names: Sequence[tuple[ast.expr, str]] = ()
    ) -> Excerpt:
        """Return the source of a statement or a lambda.

        :param decorators: how many decorators to keep, counted from the definition upwards; None keeps all
        :param names: expressions in the statement, in order, each with the name to write in its place
        """
        kept = getattr(node, "decorator_list", [])
        kept = kept if decorators is None else kept[len(kept) - decorators :]
        first = kept[0].lineno if kept else node.lineno
        while kept and not self.lines[first - 1].lstrip().startswith("@"):
            first -= 1
        lines = [line.encode() for line in self.lines[first - 1 : node.end_lineno]]
        lines[-1] = lines[-1][: node.end_col_offset] + b"\n"
        for value, name in reversed(names):
            start, end = value.lineno - first, (value.end_lineno or 0) - first
            text = lines[start][: value.col_offset] + f"({name}".encode() + b"\n" * (end - start)
            lines[start : end + 1] = (text + b")" + lines[end][value.end_col_offset :]).splitlines(keepends=True)
        if not kept and lines[0][: node.col_offset].strip():
            lines[0] = b" " * node.col_offset + lines[0][node.col_offset :]
        source = b"".join(lines).decode()
        if isinstance(node, ast.Lambda) and len(lines) > 1:
            return Excerpt(f"({source[1:] if node.col_offset else source})\n", first)
        return Excerpt(_OPENER + source, first - 1) if node.col_offset else Excerpt(source, first)

    @functools.cached_property
    def _lambdas(self) -> dict[int, list[ast.Lambda]]:
        found = defaultdict(list)
        for statement in list(self._parents):
            for part in ast.iter_child_nodes(statement):
                for node in ast.walk(part) if part not in self._parents else ():
                    if isinstance(node, ast.Lambda):
                        found[node.lineno].append(node)
                        is_outside = isinstance(statement, Def)  # a default or a decorator
                        self._parents[node] = self._parents[statement] if is_outside else statement
        return found

    def _compiles_to(self, node: ast.Lambda, code: CodeType) -> bool:
        """Tell one lambda from the others on its line."""
        wrapper = f"lambda {', '.join(code.co_freevars)}: {ast.unparse(node)}"
        ours = compile(wrapper, self.filename, "eval", dont_inherit=True)
        for _ in range(2):
            ours = [each for each in ours.co_consts if isinstance(each, CodeType)][-1]
        if hasattr(code, "co_positions"):
            # The bytecode of a method call depends on the file's imports, so positions are the surer test.
            places = [(at[0], at[2]) for at in code.co_positions() if at[3]]
            start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
            if places:
                return ours.co_varnames == code.co_varnames and all(start <= place < end for place in places)
        constants = [[each for each in one.co_consts if not isinstance(each, CodeType)] for one in (ours, code)]
        same_names = (ours.co_names, ours.co_varnames) == (code.co_names, code.co_varnames)
        return same_names and ours.co_code == code.co_code and constants[0] == constants[1]

    def _index(self, parent: ast.AST, scope: Scope | None, prefix: str) -> None:
        """Index the statements under `parent`. In the body of a class there is no `scope`."""
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
                continue
            self._parents[node] = parent
            if scope is not None and isinstance(node, ast.stmt):
                for name in _bound_by(node):
                    self._bindings[scope, name].append(node)
                for name in _changed_by(node):
                    self._changes[scope, name].append(node)
            if isinstance(node, Def):
                self._defs[first_line_of(node), node.name] = node
                self._index(node, node, f"{prefix}{node.name}.<locals>.")
            elif isinstance(node, ast.ClassDef):
                self.classes[prefix + node.name].append(node)
                self._index(node, None, f"{prefix}{node.name}.")
            elif not isinstance(node, ast.Expr | ast.Assign):
                self._index(node, scope, prefix)


def first_line_of(definition: Def) -> int:
    """Return the line that a function's code gives as its first, which is that of its first decorator."""
    return definition.decorator_list[0].lineno if definition.decorator_list else definition.lineno


def _targets(statement: ast.stmt) -> Iterator[ast.expr]:
    """Yield what a statement assigns to or deletes, with tuples taken apart."""
    targets: list[ast.expr | None] = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    targets += [item.optional_vars for item in getattr(statement, "items", ())]
    while targets:
        match targets.pop():
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                targets += parts
            case ast.Starred(value=part):
                targets.append(part)
            case ast.expr() as target:
                yield target
            case None:
                pass


def _bound_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases}
        case ast.AnnAssign(value=None):
            return set()
        case _:
            alias = getattr(statement, "name", None)  # of Python 3.12's `type` statement
            return {target.id for target in (alias, *_targets(statement)) if isinstance(target, ast.Name)}


def _changed_by(statement: ast.stmt) -> set[str]:
    parts = [target for target in _targets(statement) if not isinstance(target, ast.Name)]
    # Methods that are called for their effect, such as `name.add(1)` or `@name.register`.
    called = [statement.value] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", [])
    parts += [each for each in called if len(chain_of(each)) > 1 or _calls_method_of_item(each)]
    return {name for part in parts for name in chain_of(part)[:1]}


def _calls_method_of_item(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Subscript())):
            return True
        case _:
            return False
