"""The worker's end of a call's values: decodes its arguments, and encodes its result."""

from __future__ import annotations

import ast
import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from .decoding import Decoder, FindClass
from .encoding import Encoder
from .errors import EncodingError
from .nodes import FOLDER, TAG, dumps, elements_of, key_of, size_of

# A dict of at most this many keys stays a dict however large it is, so that a task can push each key or be mapped over.
_MOST_KEYS = 1024
_SMALL_DICT_BYTES = 64 * 1024
_SMALL_ENTRY_BYTES = 512


def decode_arguments(request: dict[str, Any], find_class: FindClass) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and the named arguments of a call. A batch's item is the first positional one."""
    call, values = request["call"], request["values"]

    def scratch() -> str:
        parent: str = values["scratch"]
        os.makedirs(parent, exist_ok=True)
        return tempfile.mkdtemp(dir=parent)

    def find_or_import(module: str, qualname: str) -> type | None:
        if (found := find_class(module, qualname)) is None:
            _run_imports(call["function"], module.partition(".")[0])
        return found or find_class(module, qualname)

    decoder = Decoder(find_or_import, lambda reference: values["files"][key_of(reference)], scratch)
    item, args, kwargs = request["item"], call.get("args", ()), call.get("kwargs", {})
    if values["item_encoded"]:
        item = decoder.decode(item)
    if call.get("encoded"):
        args, kwargs = decoder.decode(args), {name: decoder.decode(each) for name, each in kwargs.items()}
    return [*item, *args], kwargs


def encode_result(value: Any, outputs: str, job_id: int, max_bytes: int, chunk_size: int | None = None) -> str:
    """Return the JSON text of a result, and write what does not belong in it to the job's outputs.

    :param chunk_size: the length of the call's item, if that is a list. A result of that length stays a list, so that
        a batch can give each item of a chunk its own element.
    """
    encoder = Encoder(folder=outputs, result=True, job_id=job_id)
    try:
        data = encoder.encode(value, "result")
        if size_of(data) > max_bytes:
            data = _shrink(data, encoder, max_bytes, chunk_size)
        return dumps(data)
    except BaseException:
        shutil.rmtree(os.path.join(outputs, FOLDER), ignore_errors=True)
        raise


def _statements_of(function: dict[str, Any]) -> Iterator[ast.AST]:
    graph = json.loads(function["code"])["nodes"] if function.get("code") else ()
    for source in (function["source"], *(excerpt[0] for node in graph for excerpt in node.get("excerpts", ()))):
        with contextlib.suppress(SyntaxError):  # a lambda's excerpt need not stand alone, and holds no import
            yield from ast.walk(ast.parse(source))


def _run_imports(function: dict[str, Any], package: str) -> None:
    """Import early what the function's own code imports from this package, as it may do inside its body."""
    imports: list[tuple[str, list[str]]]
    for statement in _statements_of(function):
        if isinstance(statement, ast.Import):
            imports = [(alias.name, []) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            imports = [(statement.module, [alias.name for alias in statement.names])]
        else:
            continue
        for name, members in imports:
            if name.partition(".")[0] == package:
                with contextlib.suppress(ImportError):
                    __import__(name, fromlist=members)


def _shrink(data: Any, encoder: Encoder, max_bytes: int, chunk_size: int | None) -> Any:
    """Store a result that is too large. Of a dict, store only the largest entries."""
    if isinstance(data, dict) and TAG not in data and len(data) <= _MOST_KEYS:
        sizes = {key: size_of(each) for key, each in data.items()}
        left = sum(sizes.values())
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if left <= _SMALL_DICT_BYTES or sizes[key] <= _SMALL_ENTRY_BYTES:
                break
            data[key] = encoder.store(data[key])
            left -= sizes[key]
        if size_of(data) <= max_bytes:
            return data
    reference = encoder.store(data)
    if chunk_size is None or reference.get("length") != chunk_size:
        return reference
    elements = elements_of(reference)
    if size_of(elements) > max_bytes:
        raise EncodingError("has too many elements to give each item its own. Lower `chunk_size`.").within("result")
    return elements
