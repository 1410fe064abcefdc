"""Lists the outer names and the modules that a piece of source code uses."""

import __future__

import ast
import contextlib
import dis
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

_READS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_GLOBAL_WRITES = {"STORE_GLOBAL", "DELETE_GLOBAL"}
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_IN_EVERY_MODULE = {"__name__", "__doc__", "__annotations__", "__conditional_annotations__", "__package__"}
_IMPORTERS = {"import_module", "__import__", "iter_modules", "walk_packages"}

# A name and the attributes that are read from it in a row, such as ("os", "path", "join").
Chain = tuple[str, ...]


@dataclass(frozen=True)
class Import:
    """An import of `module`, which starts with dots if it is relative.

    :param whole: the code picks a module of this package while it runs, so any of them may be needed
    """

    module: str
    names: tuple[str, ...] = ()
    whole: bool = False


@dataclass
class Uses:
    """What some statements take from outside."""

    now: set[Chain] = field(default_factory=set)  # while they run: a decorator, a default, the body of a class
    later: set[Chain] = field(default_factory=set)  # when a function that they define is called
    annotations: set[Chain] = field(default_factory=set)
    imports: list[Import] = field(default_factory=list)


def uses_of(source: str, *, evaluates_annotations: bool = False) -> Uses:
    """Return what the source uses. A name of an enclosing function counts like a global one."""
    tree = ast.parse(source)
    uses = Uses(imports=list(imports_in(tree)))
    for node in ast.walk(tree):
        if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
            uses.annotations.update(_annotation_chains(annotation))
    if evaluates_annotations:
        for annotation in _field_annotations(tree.body):
            uses.now.update(_annotation_chains(annotation, quoted=False))
    try:
        code = _compile(tree)
    except SyntaxError:  # a `nonlocal` that names a variable of a function around the source
        code = _compile(_NonlocalAsGlobal().visit(tree))
    _read_code(code, uses, uses.now, set())
    return uses


def names_of(*groups: set[Chain]) -> list[str]:
    return sorted({chain[0] for chains in groups for chain in chains})


def chain_of(node: ast.AST) -> Chain:
    """Return the dotted name at the start of an expression: ("a", "b") for `a.b(1).c`, and () for a literal."""
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=ast.Name() | ast.Attribute() as owner, attr=name):
            return (*chain, name) if (chain := chain_of(owner)) else ()
        case ast.Attribute(value=inner) | ast.Subscript(value=inner) | ast.Call(func=inner):
            return chain_of(inner)
        case _:
            return ()


def imports_in(tree: ast.AST) -> Iterator[Import]:
    """Yield every import in the tree, including those made through `importlib`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from imports_of(node)
        elif isinstance(node, ast.Call) and _IMPORTERS.intersection(chain_of(node.func)[-1:]):
            match node.args[:1]:
                case [ast.Constant(value=str(name))]:
                    yield Import(name)
                case [ast.JoinedStr(values=[ast.Constant(value=str(start)), *_])] | [
                    ast.BinOp(left=ast.Constant(value=str(start)))
                ]:
                    yield Import(start.rpartition(".")[0] or ".", whole=True)
                case _:
                    yield Import(".", whole=True)


def imports_of(statement: ast.Import | ast.ImportFrom) -> list[Import]:
    names = tuple(alias.name for alias in statement.names)
    if isinstance(statement, ast.Import):
        return [Import(name) for name in names]
    return [Import("." * statement.level + (statement.module or ""), names, whole=names == ("*",))]


class _NonlocalAsGlobal(ast.NodeTransformer):
    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.Global:
        return ast.copy_location(ast.Global(node.names), node)


def _compile(tree: ast.Module) -> CodeType:
    code: CodeType = compile(tree, "<uses>", "exec", flags=__future__.annotations.compiler_flag, dont_inherit=True)
    return code


def _read_code(code: CodeType, uses: Uses, found: set[Chain], module_names: set[str]) -> None:
    """Add the outer names of the code to `found`, and those of the functions inside it to `uses.later`."""
    assigned = module_names if code.co_name == "<module>" else set()
    chain: list[str] = []
    for step in dis.get_instructions(code):
        if chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            if chain:
                found.add(tuple(chain))
            chain = []
            if step.opname == "STORE_NAME":
                assigned.add(step.argval)
            elif step.opname in _READS | _GLOBAL_WRITES and step.argval not in _IN_EVERY_MODULE:
                is_own = step.argval in assigned or (found is uses.now and step.argval in module_names)
                chain = [] if is_own else [step.argval]
            elif isinstance(inner := step.argval, CodeType):
                is_function = inner.co_flags & inspect.CO_OPTIMIZED and inner.co_name not in _COMPREHENSIONS
                _read_code(inner, uses, uses.later if is_function else found, module_names)


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _outside_functions(child)


def _field_annotations(statements: list[ast.stmt]) -> Iterator[ast.expr]:
    """Yield the annotations that running the statements evaluates, except for names that a class defines itself."""
    for statement in statements:
        for node in _outside_functions(statement):
            if isinstance(node, ast.ClassDef):
                own = {each.name for each in node.body if isinstance(each, ast.ClassDef)}
                for member in node.body:
                    if isinstance(member, ast.AnnAssign):
                        names = {chain[0] for chain in _annotation_chains(member.annotation)}
                        yield from [] if names & own else [member.annotation]


def _annotation_chains(node: ast.AST, *, quoted: bool = True) -> Iterator[Chain]:
    if isinstance(node, ast.Name | ast.Attribute) and (chain := chain_of(node)):
        yield chain
    elif quoted and isinstance(node, ast.Constant) and isinstance(node.value, str):
        with contextlib.suppress(SyntaxError, ValueError):
            yield from _annotation_chains(ast.parse(node.value, mode="eval"))
    elif not isinstance(node, ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _annotation_chains(child, quoted=quoted)
