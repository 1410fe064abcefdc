"""Checks a function and its warm loaders when the DAG is parsed, and builds its call when the task runs."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from types import FunctionType
from typing import Any

from warmfleet.airflow.functions.arguments import EncodedValues, with_batch_results
from warmfleet.airflow.functions.context import context_arguments
from warmfleet.airflow.functions.source import Sources, innermost, name_of
from warmfleet.airflow.in_process.client import InProcessClient
from warmfleet.airflow.in_process.worker import LocalFunction
from warmfleet.airflow.xcoms.values import allow_own_classes
from warmfleet.client import Client
from warmfleet.client.http.wire import build
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.limits import MAX_RESULT_BYTES
from warmfleet.model.requests import FunctionCall

Loaders = Mapping[str, Callable[[], Any]]
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class RemoteFunction:
    """A function that will run on a worker, which supplies its warm parameters.

    :param warm: for each parameter named, the function that loads its value
    :param takes_item: whether the worker also supplies the first argument, which is the item of a batch
    :param load_timeout: the seconds that the loaders may take together
    """

    def __init__(
        self, function: Any, warm: Loaders | None = None, *, takes_item: bool = False, load_timeout: float | None = None
    ) -> None:
        if warm is not None and not isinstance(warm, Mapping):
            raise InvalidInputError('`warm` maps parameters to their loaders, as in warm={"model": load_model}.')
        self._function, self._warm = function, dict(warm or {})
        self._load_timeout = load_timeout
        self._name = name_of(function)
        self._sources = Sources(function, self._warm)
        self._sources.check()
        allow_own_classes(function)
        whole = inspect.signature(function)
        self._parameters = list(whole.parameters.values())
        for name, loader in self._warm.items():
            self._check_warm(name, loader)
        left = [each for each in self._parameters if each.name not in self._warm]
        if takes_item:
            first = self._parameters[0] if self._parameters else None
            if first is None or first.name in self._warm or first.kind > Parameter.POSITIONAL_OR_KEYWORD:
                raise InvalidInputError(f"The first parameter of {self._name!r} must take the item, by position.")
            left = left[1:]
        self._signature = whole.replace(parameters=left)

    def check(self) -> None:
        """Raise if the code uses something that cannot travel, now that the whole DAG file has been read."""
        self._sources.check(is_last=True)

    def without_warm_parameters(self) -> Callable[..., Any]:
        """Return a copy of the function without the warm parameters, for which Airflow would demand values."""

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return self._function(*args, **kwargs)

        # Airflow never calls the copy, but shows its source and its name.
        own: Any = innermost(self._function) or stand_in
        copy: Any = FunctionType(own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__)
        functools.update_wrapper(copy, own)
        del copy.__wrapped__
        copy.__kwdefaults__, copy.__signature__ = own.__kwdefaults__, self._signature
        return copy  # type: ignore[no-any-return]

    def call(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        context: Mapping[str, Any],
        folder: Path | None,
        client: Client,
        classes: Sequence[type] = (),
    ) -> FunctionCall:
        """Return the call to send to the worker. The function gets the values of `context` that it asks for.

        :param folder: the DAG's folder, to which the file names in tracebacks are relative
        :param client: uploads the frames, arrays and large values among the arguments
        :param classes: the user's classes that the function's other values need, such as a batch's items
        """
        parameters = self._signature.parameters
        try:
            given = self._signature.bind_partial(*args, **kwargs).arguments
            named = {**kwargs, **context_arguments(self._signature, {*given, *kwargs, *self._warm}, context)}
            self._signature.bind(*args, **named)
        except TypeError as error:
            raise InvalidInputError(
                f"The arguments do not fit {self._name}({', '.join(parameters)}): {error}."
            ) from None
        if both := sorted(named.keys() & self._warm.keys()):
            raise InvalidInputError(f"{both[0]!r} is both an argument of {self._name!r} and warm. Remove one.")
        # Warm values are passed by name, so whatever stands after one must be too.
        in_place = next((at for at, each in enumerate(self._parameters) if each.name in self._warm), len(args))
        in_place = len(args) if self._has_varargs() else min(in_place, len(args))
        names = [name for name, each in parameters.items() if each.kind < Parameter.VAR_POSITIONAL]
        names += [f"args[{at}]" for at in range(len(args) - len(names))]
        named |= dict(zip(names[in_place:], args[in_place:], strict=False))
        pairs = [*zip(names, args[:in_place], strict=False), *named.items()]
        labels = [f"In the call of {self._name!r}, the argument {name}" for name, _ in pairs]
        arguments = [with_batch_results(value, parameters.get(name), client) for name, value in pairs]
        values = EncodedValues(arguments, labels.__getitem__, MAX_RESULT_BYTES, client)
        if isinstance(client, InProcessClient):
            code = {"function": client.stand_in_for(LocalFunction(self._function, self._warm))}
        else:
            code = self._sources.collect(folder, [*classes, *values.classes]).fields(client.upload)
        return build(
            FunctionCall,
            **code,
            args=values.data[:in_place],
            kwargs=dict(zip(named, values.data[in_place:], strict=True)),
            load_timeout=self._load_timeout,
            encoded=values.encoded,
        )

    def _has_varargs(self) -> bool:
        """Tell whether the function takes `*args`."""
        return any(each.kind is Parameter.VAR_POSITIONAL for each in self._parameters)

    def _check_warm(self, name: str, loader: Callable[[], Any]) -> None:
        try:
            inspect.signature(loader).bind()
        except TypeError as error:
            raise InvalidInputError(
                f"The warm loader of {name!r} is called with no arguments ({error}). "
                "Give it some with functools.partial."
            ) from None
        except ValueError:  # a loader that is written in C may have no signature
            pass
        kind = next((each.kind for each in self._parameters if each.name == name), None)
        if kind is None and not any(each.kind is Parameter.VAR_KEYWORD for each in self._parameters):
            raise InvalidInputError(f"`warm` names {name!r}, but {self._name!r} has no such parameter. Add it.")
        if kind not in (None, *_BY_NAME) or (kind is Parameter.POSITIONAL_OR_KEYWORD and self._has_varargs()):
            raise InvalidInputError(
                f"The warm value {name!r} is passed by name. Move it behind any `/` and `*args` of {self._name!r}."
            )
