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


def imported_modules(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.module
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_modules(child)


def test_the_bundle_imports_only_itself_and_the_standard_library():
    bundle = zipfile.ZipFile(io.BytesIO(agent_bundle.build()))
    carried = {name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in bundle.namelist()}
    for name in bundle.namelist():
        for module in imported_modules(ast.parse(bundle.read(name), feature_version=(3, 9))):
            assert module in carried or module.partition(".")[0] in sys.stdlib_module_names, f"{name} imports {module}"
