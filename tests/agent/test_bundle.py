import ast
import io
import sys
import zipfile

from warmfleet import agent_bundle


def test_the_bundle_holds_no_time_or_order_of_its_own(monkeypatch):
    first = agent_bundle.build()
    glob = agent_bundle.Path.glob
    monkeypatch.setattr(agent_bundle.Path, "glob", lambda *arguments: reversed(list(glob(*arguments))))
    monkeypatch.setattr("time.time", lambda: 2e9)
    assert agent_bundle.build.__wrapped__() == first


def is_standard(module):
    return module.partition(".")[0] in sys.stdlib_module_names


def imported_modules(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        if not node.level:
            yield node.module
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_modules(child)


def test_the_bundle_imports_only_itself_and_the_standard_library():
    bundle = zipfile.ZipFile(io.BytesIO(agent_bundle.build()))
    carried = {name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in bundle.namelist()}
    for name in bundle.namelist():
        if not name.startswith("warmfleet/runtime/"):
            for module in imported_modules(ast.parse(bundle.read(name), feature_version=(3, 9))):
                assert module in carried or is_standard(module), f"{name} imports {module}"


def test_the_runtime_needs_only_the_standard_library_until_it_is_called():
    bundle = zipfile.ZipFile(io.BytesIO(agent_bundle.build()))
    names = [name for name in bundle.namelist() if name.startswith("warmfleet/runtime/")]
    assert "warmfleet/runtime/host.py" in names
    for name in names:
        tree = ast.parse(bundle.read(name), feature_version=(3, 9))
        assert not [module for module in imported_modules(tree) if module.partition(".")[0] == "warmfleet"], name
        for statement in tree.body:
            if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
                assert all(map(is_standard, imported_modules(statement))), f"{name}, line {statement.lineno}"
