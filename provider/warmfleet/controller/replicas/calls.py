"""One launch or one stop of a replica on its backend, and what follows from its outcome."""

import asyncio
import logging
from dataclasses import dataclass

from warmfleet.backends.base import (
    BackendError,
    BackendUnreachableError,
    Handle,
    Launch,
    NeverFitsError,
    NoCapacityError,
)
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Replica
from warmfleet.controller.state.event_log import EventLog, describe_error
from warmfleet.controller.state.events import EventBus, ReplicaLogged
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.tokens import token_for
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.statuses import ReplicaPhase, ReplicaStatus
from warmfleet.policy.retries import back_off
from warmfleet.settings import Settings
from warmfleet.spec.redaction import mask, secret_values
from warmfleet.store.logs import replica_log
from warmfleet.store.sealing import Sealer
from warmfleet.timeouts import with_timeout

logger = logging.getLogger(__name__)

# How long a backend may take beyond the grace before a stop counts as failed and is tried again.
STOP_SECONDS = 600
_PURGE_SECONDS = 20


@dataclass(eq=False)
class BackendCalls:
    _state: State
    _events: EventBus
    _clock: Clock
    _settings: Settings
    _event_log: EventLog
    _sealer: Sealer
    _backends: Backends
    _replicas: Replicas

    async def launch(self, replica: Replica) -> None:
        await self._state.journal.settled(patient=True)
        try:
            backend = await self._backends.get(replica.backend)
            launched = await backend.launch(self._describe_launch(replica))
        except BackendUnreachableError as error:
            self._retry_later(replica)
            if replica.phase.active:
                self._replicas.explain(replica, f"{describe_error(error)} It is tried again.")
        except (NoCapacityError, NeverFitsError) as error:
            if replica.phase.active:
                self._replicas.refuse(replica, describe_error(error), for_good=isinstance(error, NeverFitsError))
        except Exception as error:
            self._replicas.lose(replica, ReplicaStatus.FAILED_PROVISION, _explain(error, replica))
        else:
            self._replicas.finish_launch(replica, launched, self._backends.agent_url)
            self._backends.mark_changed(replica.backend)

    async def stop(self, replica: Replica) -> None:
        await self._state.journal.settled(patient=True)
        purging, grace = replica.phase is ReplicaPhase.PURGING, self._settings.stop_grace_seconds
        seconds = grace + (_PURGE_SECONDS if purging else STOP_SECONDS)
        try:
            backend = await self._backends.get(replica.backend)
            await with_timeout(backend.stop(replica.name, replica.handle, grace), seconds)
        except Exception as error:
            if purging:
                self._replicas.finish_stop(replica, confirmed=False)
                return
            late = isinstance(error, asyncio.TimeoutError)
            cause = f"The backend did not answer within {seconds:g} s." if late else _explain(error, replica)
            # A purge that was asked for during this call gets its try at once.
            if replica.phase is not ReplicaPhase.PURGING:
                self._retry_later(replica)
            reason = f"It cannot be confirmed as stopped: {cause} The controller keeps trying; `--purge` gives up."
            self._replicas.fail_stop(replica, reason)
        else:
            self._replicas.finish_stop(replica)

    def _describe_launch(self, replica: Replica) -> Launch:
        spec = replica.spec

        async def save(handle: Handle) -> None:
            replica.handle = dict(handle)
            self._state.save_replica(replica)
            await self._state.journal.settled(patient=True)

        def log(text: str) -> None:
            text = mask(text, secret_values(spec))
            if replica.session is None:
                self._event_log.append(replica_log(replica.fleet_id, replica.id), text)
                self._events.publish(ReplicaLogged(replica, text.encode(errors="replace")))
            elif text.strip():
                # The rest of the replica's log is its agent's, at fixed offsets.
                self._event_log.record(replica.fleet, f"Launch of {replica.id}: {text}")

        return Launch(
            name=replica.name,
            fleet_name=replica.fleet.name,
            token=token_for(self._sealer, "agent", replica.name),
            spec=spec,
            choices=tuple(
                spec.resources[each].model_copy(update={"use_spot": replica.spot}) for each in replica.choices
            ),
            handle=replica.handle,
            save=save,
            log=log,
        )

    def _retry_later(self, replica: Replica) -> None:
        replica.retries += 1
        replica.retry_at = self._clock.now() + back_off(self._settings.retry_delay_seconds, replica.retries)


def _explain(error: Exception, replica: Replica) -> str:
    if isinstance(error, BackendError | WarmfleetError):
        return describe_error(error)
    logger.error("The %s backend raised for %s", replica.backend, replica.name, exc_info=error)
    return f"The {replica.backend} backend raised {type(error).__name__}: {describe_error(error)}"
