"""Whatever a call does to its process, the next one starts as the first did."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from tests.agent.test_functions import call, pid, start, value
from tests.support.processes import is_running

PYTHONS = pytest.mark.parametrize("envs", [{}, {"WARMFLEET_PYTHON": sys.executable}], ids=["oldest", "ours"])
WITH_LIBRARIES = {"envs": {"WARMFLEET_PYTHON": sys.executable}}
MODULES = (
    "asyncio, builtins, contextvars, csv, decimal, gc, io, locale, logging, logging.config, multiprocessing, os, "
    "resource, signal, socket, subprocess, sys, tempfile, threading, time, warnings"
)
LOOK = f"""
def work():
    import {MODULES}
    print("out é")
    print("err", file=sys.stderr)
    logging.getLogger("mine").info("logged")
    logging.debug("hidden")
    warnings.warn("warned")
    stable = lambda name: not name.startswith("WARMFLEET_")
    return {{
        "pid": os.getpid(),
        "environ": {{name: value for name, value in os.environ.items() if stable(name)}},
        "is real": type(os.environ).__name__,
        "inherited": sorted(filter(stable, subprocess.check_output("env", text=True).splitlines())),
        "stdin": sys.stdin.read(),
        "places": [os.getcwd(), sys.path, sys.argv, tempfile.gettempdir()],
        "signals": repr([[signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(signal.SIG_BLOCK, ())]),
        "timer": signal.getitimer(signal.ITIMER_REAL),
        "kernel": [os.umask(0o22), resource.getrlimit(resource.RLIMIT_NOFILE), os.get_blocking(1)],
        "python": repr([sys.getrecursionlimit(), sys.gettrace(), sys.excepthook, gc.isenabled(), len(dir(builtins))]),
        "library": [socket.getdefaulttimeout(), csv.field_size_limit(), str(decimal.Decimal(1) / 3)],
        "local": [time.strftime("%Z"), locale.setlocale(locale.LC_ALL)],
        "start method": multiprocessing.get_start_method(allow_none=True),
        "context": sorted(variable.name for variable in contextvars.copy_context()),
        "loop": asyncio.get_event_loop_policy().get_event_loop().is_closed(),
    }}
"""
MEDDLING = [
    "os.environ['GIVEN'] = 'other'; os.environ['STRAY'] = '1'; del os.environ['KEY'], os.environ['POOL']",
    "os.environ.clear()",
    "os.environ = os.environ.copy()",
    "os.putenv('STRAY', '1'); os.unsetenv('GIVEN')",
    "os.environ['TZ'] = 'XYZ-3'; time.tzset()",
    "locale.setlocale(locale.LC_ALL, 'C.UTF-8')",
    "os.chdir('/'); sys.path.insert(0, '/nowhere'); sys.argv.append('--flag'); tempfile.tempdir = '/nowhere'",
    "sys.path = []; sys.argv = []",
    "saved = sys.path[:]; sys.path.append('/nowhere'); sys.path = saved",
    "sys.stdout = sys.stderr = open(os.devnull, 'w'); sys.stdin = io.StringIO('typed')",
    "sys.stdout.close(); sys.stderr.close(); sys.stdin.close()",
    "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); sys.stdout.cycle = sys.stdout",
    "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
    "sys.stdout.reconfigure(encoding='ascii'); os.set_blocking(1, False)",
    "os.dup2(os.open(os.devnull, os.O_WRONLY), 1); os.close(2); os.close(0)",
    "signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.signal(signal.SIGCHLD, print); signal.alarm(100)",
    "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])",
    "os.umask(0o777); resource.setrlimit(resource.RLIMIT_NOFILE, (50, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))",
    "sys.setrecursionlimit(99); sys.settrace(lambda *_: None); sys.excepthook = print; gc.disable(); builtins.x = 1",
    "socket.setdefaulttimeout(1); csv.field_size_limit(5); decimal.getcontext().prec = 2",
    "logging.disable(); logging.getLogger('mine').propagate = False; logging.captureWarnings(True)",
    "logging.basicConfig(level='DEBUG', format='other %(msg)s', force=True)",
    "logging.getLogger('mine'); logging.config.dictConfig({'version': 1, 'root': {'handlers': []}})",
    "handler = logging.root.handlers[0]; handler.setLevel(50); handler.setStream(io.StringIO())",
    "warnings.simplefilter('error'); warnings.showwarning = print",
    "multiprocessing.set_start_method('spawn'); contextvars.ContextVar('mine').set(1)",
    "asyncio.run(asyncio.sleep(0))",
    "asyncio.get_event_loop_policy().get_event_loop().close()",
    "threading.Timer(0.01, os.environ.update, [{'LATE': '1'}]).start()",
]


def function(body, header="def work(**warm):"):
    return f"{header}\n    import {MODULES}\n{textwrap.indent(textwrap.dedent(body), '    ')}"


@PYTHONS
def test_the_next_call_finds_the_same_process_as_the_first_did(worker, envs):
    line = worker.line
    options = {"key": "meddled", "envs": {"GIVEN": "given", **envs}, "secrets": {"KEY": "a-secret"}}

    def look():
        ending = call(line, LOOK, **options)
        assert ending.outcome == "succeeded", ending.reason
        return json.loads(ending.result), line.log(ending.key)

    first = look()
    assert first[1].startswith("out é\nerr\nINFO mine: logged\n/dags/my.py:7: UserWarning: warned\n")
    for meddling in MEDDLING:
        assert value(line, function(meddling), **options) is None
        assert look() == first, meddling


def test_a_failure_reaches_the_log_wherever_the_call_has_sent_its_output(worker):
    ending = call(worker.line, function("sys.stderr.close(); os.close(2); raise ValueError('heard')"))
    assert "ValueError: heard" in worker.line.log(ending.key)


def test_a_call_may_configure_logging_for_itself(worker):
    ending = call(worker.line, function("logging.basicConfig(level='DEBUG', format='> %(msg)s'); logging.debug('a')"))
    assert worker.line.log(ending.key) == "> a\n"


def test_a_seed_does_not_reach_the_next_call(worker):
    seed = "import random, numpy; random.seed(0); numpy.random.seed(0)"
    draw = "import random, numpy; return random.random(), numpy.random.random()"
    draws = []
    for _ in range(2):
        value(worker.line, function(seed), **WITH_LIBRARIES)
        draws += value(worker.line, function(draw), **WITH_LIBRARIES)
    assert len(set(draws)) == 4


LASTING = """
import contextvars, decimal, logging, os, signal, subprocess, sys, threading, time, warnings
os.environ["LASTING"] = "yes"
sys.path.append("/lasting")
logging.root.addHandler(logging.NullHandler())
warnings.filterwarnings("ignore", "lasting")
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
decimal.getcontext().prec = 5
contextvars.ContextVar("lasting").set(1)
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
sys.lasting_helper = subprocess.Popen(["sleep", "600"])
"""


@pytest.mark.parametrize("by", ["import", "loader"])
def test_what_an_import_or_a_loader_does_lasts_but_not_what_the_call_did_around_it(worker, by):
    (worker.workdir / "lasting.py").write_text(LASTING)
    options = {"key": by, "loader": function(LASTING, "def load():") if by == "loader" else None}
    meddle = f"""
    os.environ["EARLY"] = "1"; sys.path.append("/early"); logging.root.addHandler(logging.StreamHandler())
    {"import lasting" if by == "import" else ""}
    del os.environ["LASTING"]; sys.path.remove("/lasting"); decimal.getcontext().prec = 9
    return os.getpid()
    """
    look = """
    warnings.warn("lasting")
    return [
        os.getpid(), os.environ["LASTING"], "EARLY" in os.environ, "/lasting" in sys.path, "/early" in sys.path,
        [type(each).__name__ for each in logging.root.handlers], signal.getsignal(signal.SIGUSR2),
        decimal.getcontext().prec, "lasting" in [each.name for each in contextvars.copy_context()],
        sys.lasting_helper.poll(),
    ]
    """
    resident = value(worker.line, function(meddle), **options)
    ending = call(worker.line, function(look), **options)
    handlers = ["StreamHandler", "NullHandler"]
    assert json.loads(ending.result) == [resident, "yes", False, True, False, handlers, 1, 5, True, None]
    assert worker.line.log(ending.key) == ""


def test_a_failed_import_shows_none_of_our_frames(worker):
    ending = call(worker.line, "def work():\n    import absent")
    assert ending.reason.count("File ") == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("threading.Thread(target=time.sleep, args=[600], name='mine').start()", "left the thread 'mine' running"),
        ("os.setegid(os.getegid() + 1) if os.getuid() == 0 else os.nice(1)", "which cannot be undone"),
    ],
    ids=["thread", "privilege"],
)
def test_a_process_that_cannot_be_restored_is_replaced(worker, body, words):
    ending = call(worker.line, function(f"{body}\nreturn os.getpid()"), key="spoiled")
    assert ending.outcome == "succeeded"
    assert not is_running(int(ending.result))
    assert words in ending.warnings[0]
    assert words in worker.line.log(ending.key)


def test_a_warm_thread_pool_keeps_its_process_unless_it_is_left_busy(worker):
    loader = "def load():\n    import concurrent.futures\n    return concurrent.futures.ThreadPoolExecutor(2)"
    options = {"key": "threads", "loader": loader}
    first = value(worker.line, function("return warm['state'].submit(os.getpid).result()"), **options)
    assert value(worker.line, function("warm['state'].submit(time.sleep, 600); return os.getpid()"), **options) == first
    assert pid(worker.line, **options) != first


@PYTHONS
def test_what_a_call_leaves_on_the_event_loop_is_cancelled_and_a_loader_s_task_goes_on(worker, envs):
    loader = """
    ticks = []
    async def tick():
        while True:
            ticks.append(await asyncio.create_task(asyncio.sleep(0.001)))
    return ticks, asyncio.create_task(tick())
    """
    leave = """
    async def chatter():
        try:
            await asyncio.sleep(600)
        finally:
            print("cancelled")
    asyncio.create_task(chatter())
    await asyncio.sleep(0.01)
    asyncio.get_running_loop().call_later(0.05, print, "late")
    return os.getpid()
    """
    wait = """
    ticks = warm["state"][0]
    ticks.clear()
    while len(ticks) < 60:
        await asyncio.sleep(0.001)
    return os.getpid()
    """
    options = {"key": "loop", "loader": function(loader, "async def load():"), "envs": envs}
    first, second = (call(worker.line, function(body, "async def work(**warm):"), **options) for body in (leave, wait))
    assert (worker.line.log(first.key), worker.line.log(second.key)) == ("cancelled\n", "")
    assert first.result == second.result


PARALLEL = {
    "joblib": """
        import joblib, numpy
        assert joblib.Parallel(2)(joblib.delayed(helper)(numpy.zeros(200_000)) for _ in "ab") == [200_000] * 2
        """,
    # The pool that is merely dropped has had no work. Otherwise one of its own threads may be the last to refer to it,
    # and Python deadlocks when it finalizes the pool there.
    "fork": """
        with multiprocessing.get_context('fork').Pool(2) as pool: assert pool.map(abs, [-1]) == [1]
        multiprocessing.get_context('fork').Pool(2)
        """,
    "spawn": "with multiprocessing.get_context('spawn').Pool(1) as pool: assert pool.map(helper, [[0]]) == [1]",
    "forkserver": """
        from concurrent.futures import ProcessPoolExecutor
        assert ProcessPoolExecutor(1, multiprocessing.get_context('forkserver')).submit(abs, -1).result() == 1
        """,
}


@pytest.mark.parametrize("library", PARALLEL)
def test_process_pools_work_call_after_call_and_leave_nothing(start_worker, library):
    line = start_worker().line
    report = "return os.getpid(), open(f'/proc/self/task/{os.getpid()}/children').read().split()"
    text = "def helper(values): return len(values)\n" + function(f"{textwrap.dedent(PARALLEL[library])}\n{report}")
    endings = [call(line, text, **WITH_LIBRARIES) for _ in range(2)]
    assert [(each.outcome, line.log(each.key)) for each in endings] == [("succeeded", "")] * 2
    (resident, first), (again, second) = (json.loads(each.result) for each in endings)
    assert resident == again
    # Only the resource trackers stay. They ignore SIGTERM, so ending them would cost each call its whole grace.
    trackers = {"joblib": 2, "fork": 0}.get(library, 1)
    assert [is_running(int(child)) for child in second].count(True) == trackers
    assert len(set(first) & set(second)) == trackers
    assert not list(Path("/dev/shm").glob(f"*[-_]{resident}[-_]*"))


def test_a_process_does_not_grow_with_its_calls(worker):
    text = "def work():\n    return int(open('/proc/self/statm').read().split()[1]) * 4096"
    # Each call brings 20 KiB of variables that the process has never seen, so 100 calls would leak 2 MiB.
    sizes = [value(worker.line, text, key="growth", envs={"OWN": f"{number:04}" * 5000}) for number in range(110)]
    assert sizes[-1] - sizes[10] < 300 * 1024


FAILING = {
    "raise TimeoutError('no answer')": "The warm loader of 'state' raised TimeoutError: no answer",
    "sys.exit(0)": "The warm loader of 'state' called sys.exit(0)",
    "os._exit(0)": "A warm loader did not return",
    "time.sleep(600)": "Loading the warm values took longer than its limit of 2 s",
}


@pytest.mark.parametrize("how", FAILING)
def test_a_loader_that_fails_takes_its_process_and_its_helpers_with_it(worker, how):
    loader = function(f"print(os.getpid(), subprocess.Popen(['sleep', '600']).pid)\n{how}", "def load():")
    ending = call(worker.line, function("pass"), key="failing", loader=loader, load_timeout=2 if "600" in how else None)
    assert (ending.outcome, ending.failed_loading) == ("failed", True)
    assert ending.reason.startswith(FAILING[how])
    assert not any(is_running(int(each)) for each in worker.line.log(ending.key).split()[:2])


def test_a_call_s_time_limit_starts_once_its_values_are_loaded(worker):
    loader = function("time.sleep(0.6)", "def load():")
    key = start(worker.line, function("print('called'); time.sleep(600)"), key="slow", loader=loader, timeout=0.5)
    ending = worker.line.ending(key)
    assert (ending.outcome, ending.failed_loading, worker.line.log(key)) == ("timed_out", False, "called\n")
