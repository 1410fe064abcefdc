"""The backends in use, each built when first needed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from warmfleet.backends.base import Backend, BackendContext
from warmfleet.model.errors import SpecError
from warmfleet.spec.models import BackendName, Resources, Spec

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

BackendFactory = Callable[[BackendName, BackendContext], Backend]


class Backends:
    def __init__(self, core: Core, factory: BackendFactory) -> None:
        self._core = core
        self._factory = factory
        self._built: dict[BackendName, Backend] = {}
        self._building = asyncio.Lock()

    def name_for(self, resources: Resources) -> BackendName:
        return resources.infra.backend or self._core.settings.default_backend

    def chooses(self, name: BackendName) -> bool:
        return name in self._built and self._built[name].chooses

    async def get(self, name: BackendName) -> Backend:
        if name not in self._built:
            core = self._core
            context = BackendContext(
                controller_id=core.id,
                settings=core.settings,
                home=core.home,
                controller_url=core.addresses.agent_url,
                controller_ca_pem=core.addresses.ca_pem,
                changed=lambda: core.observer.prompt(name),
            )
            async with self._building:
                if name not in self._built:
                    # Importing one can take seconds.
                    self._built[name] = await asyncio.to_thread(self._factory, name, context)
        return self._built[name]

    def use(self, name: BackendName) -> None:
        """From now on, also after a restart, it is watched and swept."""
        self._core.identity.backends.add(name)
        self._core.observer.watch(name)

    async def check(self, spec: Spec) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """Warnings, and the alternatives that can never work. Raises if none can."""
        warnings = dict.fromkeys(spec.warnings)
        refusals: dict[int, SpecError] = {}
        for index, resources in enumerate(spec.resources):
            try:
                name, allowed = self.name_for(resources), self._core.settings.allowed_backends
                if name not in allowed:
                    raise SpecError(
                        f"resources.infra: this controller does not launch on {name}. "
                        f"Its setting allowed_backends permits: {', '.join(allowed)}."
                    )
                backend = await self.get(name)
                warnings |= dict.fromkeys(await asyncio.to_thread(backend.check, spec, resources))
            except SpecError as error:
                refusals[index] = error
                warnings[f"Alternative {index + 1} of resources is left out. {error}"] = None
        if len(refusals) == len(spec.resources):
            raise refusals[0]
        return tuple(warnings), tuple(refusals)

    async def close(self) -> None:
        for backend in self._built.values():
            await backend.close()
