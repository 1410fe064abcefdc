"""Provide the environment of a replica or a job: agree on its versions with the controller, and borrow a copy."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import glob
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.environments import interpreter
from warmfleet.agent.environments.builder import Builder, Loan, Recipe
from warmfleet.agent.environments.commands import Commands
from warmfleet.agent.environments.interpreter import PYTHON_VARIABLE, Interpreter
from warmfleet.agent.environments.shared_cache import SharedCache, wait_for_lock
from warmfleet.agent.environments.uv import Uv, options_in
from warmfleet.agent.errors import AgentError
from warmfleet.agent.files.transfers import Transfers
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.link.logs import Log
from warmfleet.agent.processes.trees import ProcessTrees
from warmfleet.system.borrowed_pip import lend_pip
from warmfleet.system.locked_packages import packages_in
from warmfleet.system.removal import remove

# An environment that no job has used for this long goes back to the cache, which may then remove it.
_IDLE_SECONDS = 120


class Environment:
    """A virtual environment of this worker. It is kept for as long as it has users, and a little longer."""

    def __init__(self, loan: Loan, packages: tuple[str, ...]) -> None:
        self.packages = packages
        self.returned = False
        self._loan = loan
        self._users = 0
        self._residents: set[asyncio.Future[int]] = set()
        self._expiry: asyncio.TimerHandle | None = None

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to change in `env` so that its programs run in this environment."""
        path = self._loan.path
        return {
            "VIRTUAL_ENV": path,
            "WARMFLEET_ENVIRONMENT": path,
            "PATH": os.pathsep.join([f"{path}/bin", env.get("PATH", os.defpath)]),
            PYTHON_VARIABLE: f"{path}/bin/python",
        }

    def hold(self) -> None:
        self._users += 1
        if self._expiry is not None:
            self._expiry.cancel()

    def release_after(self, process: asyncio.Future[int] | None) -> None:
        """End a job's use of the environment. The job's resident process, if it has one, uses it until it exits."""
        if process is not None and process not in self._residents:
            self._residents.add(process)
            process.add_done_callback(self._residents.discard)
            process.add_done_callback(lambda _: self._release())
        else:
            self._release()

    def _release(self) -> None:
        self._users -= 1
        if not self._users:
            self._expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._give_back)

    def _give_back(self) -> None:
        self.returned = True
        self._loan.give_back()


class Environments:
    """The environments of one worker. Jobs with the same requirements share one."""

    def __init__(
        self, config: AgentConfig, trees: ProcessTrees, transfers: Transfers, shared: SharedCache, cpus: float
    ) -> None:
        self._config = config
        self._trees = trees
        self._transfers = transfers
        self._shared = shared
        self._cpus = cpus
        self._of_replica: Environment | None = None  # kept, so that its locks last as long as the agent
        self._of_jobs: dict[tuple[str, str], Environment] = {}  # by resolution and Python
        self._turns: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def for_replica(self, plan: Message, env: Mapping[str, str], cwd: str, log: Log) -> Environment:
        """Return the replica's environment, in which the packages of the machine's Python stay importable."""
        commands = Commands(self._trees, env, cwd, log)
        self._of_replica = await self._prepare(
            plan["resolution"], interpreter.find_python(commands), commands, over_image=True
        )
        commands.say(_describe(self._of_replica))
        return self._of_replica

    async def for_job(self, assignment: Message, env: Mapping[str, str], cwd: str, log: Log) -> Environment:
        """Return an environment that holds only the job's requirements. The caller must release it."""
        commands = Commands(self._trees, env, cwd, log)
        python = interpreter.find_python(commands)
        key = assignment["resolution"], python
        async with self._turns[key]:
            environment = self._of_jobs.get(key)
            if environment is None or environment.returned:
                environment = self._of_jobs[key] = await self._prepare(key[0], python, commands, over_image=False)
            environment.hold()
        commands.say(_describe(environment))
        return environment

    async def _prepare(self, resolution: str, program: str, commands: Commands, *, over_image: bool) -> Environment:
        python = await interpreter.describe(program, commands)
        try:
            requirements, lock = await self._agree_on_lock(resolution, python, commands)

            async def install(venv: str) -> None:
                async with self._uv(requirements, python, commands) as uv:
                    await uv.install(lock, venv)

            recipe = Recipe(lock, options_in(requirements.get("lines", ())), python)
            loan = await Builder(self._shared, recipe, install, commands, self._cpus).borrow()
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            fix = " Free some space, as with `warmfleet cache clear`." if full else ""
            raise AgentError(f"The environment cannot be made: {error}.{fix}") from None
        try:
            _connect(loan.path, python, over_image)
        except OSError:
            loan.give_back()
            raise
        return Environment(loan, packages_in(lock))

    async def _agree_on_lock(self, resolution: str, python: Interpreter, commands: Commands) -> tuple[Message, str]:
        """Return the requirements and their lock. Workers may resolve at once; the controller keeps the first lock."""
        question = {"resolution": resolution, "platform": python.platform}
        answer = await self._transfers.post("/v1/agent/lock", question)
        if answer["lock"] is None:
            # Of the workers on one machine, one resolves. The name is short, so that these files stay few.
            with await wait_for_lock(os.path.join(self._shared.cache.folder, "resolving", resolution[:2])):
                answer = await self._transfers.post("/v1/agent/lock", question)
                if answer["lock"] is None:
                    commands.say(f"Resolving the requirements for {python.platform}.")
                    async with self._uv(answer["requirements"], python, commands) as uv:
                        lock = await uv.resolve(answer["preferred"])
                    answer = await self._transfers.post("/v1/agent/lock", {**question, "lock": lock})
        return answer["requirements"], answer["lock"]

    @contextlib.asynccontextmanager
    async def _uv(self, requirements: Message, python: Interpreter, commands: Commands) -> AsyncIterator[Uv]:
        # Imported only here, as a worker whose environment is cached has no use for it.
        from warmfleet.agent.environments.uv_program import provide_uv

        program = self._config.uv or await provide_uv(self._shared.cache.tools, python, self._transfers, commands)
        folder = os.path.join(self._config.folder, f"requirements-{os.urandom(4).hex()}")
        os.mkdir(folder, 0o700)
        try:
            yield Uv(program, python, requirements, folder, commands)
        finally:
            remove(folder)


def _connect(venv: str, python: Interpreter, over_image: bool) -> None:
    """Give a borrowed environment the worker's pip and, if asked, the worker's packages behind its own."""
    pip = python.pip and (os.path.realpath(python.pip) if os.path.isdir(python.pip) else os.path.dirname(python.pip))
    lend_pip(venv, pip, os.path.join(venv, "borrowed"))
    for packages in glob.glob(os.path.join(glob.escape(venv), "lib", "*", "site-packages")) if over_image else ():
        # Python reads these files in the order of their names.
        with open(os.path.join(packages, "zz-warmfleet-image.pth"), "w", encoding="ascii") as file:
            file.writelines(f"import site; site.addsitedir({folder!a})\n" for folder in python.package_folders)


def _describe(environment: Environment) -> str:
    return f"Requirements: {', '.join(environment.packages) or 'none'}"
