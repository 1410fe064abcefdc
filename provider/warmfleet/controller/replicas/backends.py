"""The backends in use, each built when it is first needed."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from warmfleet.backends.base import Backend, BackendContext, BackendError
from warmfleet.controller.state.memory import State
from warmfleet.home import Home
from warmfleet.model.errors import SpecError
from warmfleet.model.records import EndpointPlace
from warmfleet.model.spec import BackendName, Resources, Spec
from warmfleet.settings import Settings

BackendFactory = Callable[[BackendName, BackendContext], Backend]


@dataclass(eq=False)
class Backends:
    _state: State
    _settings: Settings
    _home: Home
    agent_url: str  # where replicas reach the controller
    _ca_pem: str | None
    _factory: BackendFactory
    _built: dict[BackendName, Backend] = field(default_factory=dict, init=False)
    _building: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)
    _changed: set[BackendName] = field(default_factory=set, init=False)

    def name_for(self, resources: Resources) -> BackendName:
        return resources.infra.backend or self._settings.default_backend

    def chooses(self, name: BackendName) -> bool:
        """Whether this backend picks among several alternatives itself."""
        return name in self._built and self._built[name].chooses

    def balancers_per_service(self, name: BackendName) -> int:
        """Return how many balancers this backend, which has been built, runs for a service."""
        host = self._built[name].endpoints
        return host.size if host else 0

    async def get(self, name: BackendName) -> Backend:
        if name not in self._built:
            context = BackendContext(
                controller_id=self._state.identity.id,
                settings=self._settings,
                home=self._home,
                controller_url=self.agent_url,
                controller_ca_pem=self._ca_pem,
                changed=lambda: self.mark_changed(name),
            )
            async with self._building:
                if name not in self._built:
                    # Importing a backend can take seconds.
                    self._built[name] = await asyncio.to_thread(self._factory, name, context)
        return self._built[name]

    def mark_changed(self, name: BackendName) -> None:
        """Have this backend's replicas listed again soon, rather than after its usual interval."""
        self._changed.add(name)
        self._state.feed.notify(("backend", name))

    def mark_listed(self, name: BackendName) -> None:
        self._changed.discard(name)

    async def wait_for_change(self, name: BackendName, seconds: float) -> None:
        """Return once the backend has changed since `mark_listed`, or after `seconds`."""
        if name not in self._changed:
            await self._state.feed.wait(("backend", name), seconds)

    async def check(self, spec: Spec) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """Return warnings, and the positions of the alternatives that can never work. Raise if none can work."""
        warnings = dict.fromkeys(spec.warnings)
        refusals: dict[int, SpecError] = {}
        for index, resources in enumerate(spec.resources):
            try:
                name, allowed = self.name_for(resources), self._settings.allowed_backends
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

    async def place_endpoint(self, spec: Spec) -> EndpointPlace | None:
        """Return where a new service's balancers belong, or None for a process beside the controller."""
        name, *others = set(map(self.name_for, spec.resources))
        if spec.service is None or others or not (host := (await self.get(name)).endpoints) or not host.size:
            return None
        try:
            return EndpointPlace(name, dict(await host.place()))
        except BackendError as error:
            raise SpecError(str(error)) from None

    def is_on_this_machine(self, resources: Resources) -> bool:
        """Whether a replica with these resources, which have been checked, would run beside the controller."""
        backend = self._built.get(self.name_for(resources))
        return backend is not None and backend.shared_machine

    async def close(self) -> None:
        for backend in self._built.values():
            await backend.close()
