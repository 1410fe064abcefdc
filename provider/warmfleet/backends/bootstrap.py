"""Build the script with which a pod or VM fetches its agent from the controller, and checks it against a hash."""

import hashlib
import shlex

from warmfleet import agent_bundle
from warmfleet.backends.base import BackendContext

_ERROR_PREFIX = "warmfleet: "

# This runs before there is a bundle, so it repeats what `warmfleet.tls` does and has its own retry loop. It is written
# so that a Python too old for the agent can still parse it and say so.
_FETCH = """
import hashlib, http.client, os, signal, sys, time, urllib.parse

def fail(message):
    sys.exit("warmfleet: " + message)

def fetch(url, token):
    parts = urllib.parse.urlsplit(url)
    if parts.scheme == "https":
        import ssl
        context = ssl.create_default_context(cadata=os.environ.get("WARMFLEET_AGENT_CA_PEM") or None)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connection = http.client.HTTPSConnection(parts.netloc, timeout=20, context=context)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=20)
    connection.request("GET", parts.path.rstrip("/") + "/v1/agent.pyz", headers={"Authorization": "Bearer " + token})
    answer = connection.getresponse()
    return answer.status, answer.read()

if sys.version_info < (3, 9):
    fail("The image has Python %d.%d. Use one with Python 3.9 or newer." % sys.version_info[:2])
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
digest, deadline = sys.argv[1], time.monotonic() + float(sys.argv[2])
url = os.environ["WARMFLEET_AGENT_URL"]
token = os.environ.get("WARMFLEET_AGENT_TOKEN") or open(os.environ["WARMFLEET_AGENT_TOKEN_FILE"]).read().strip()
while True:
    try:
        status, body = fetch(url, token)
        problem = "HTTP %d" % status
    except (OSError, http.client.HTTPException) as error:
        status, problem = 503, str(error) or type(error).__name__
    if status == 200:
        break
    if status in (401, 403, 410):
        fail("The controller at %s does not know this replica (%s)." % (url, problem))
    if time.monotonic() > deadline:
        fail("Cannot fetch the agent from %s: %s. Check that replicas can reach advertise_url." % (url, problem))
    time.sleep(1)
if hashlib.sha256(body).hexdigest() != digest:
    fail("The agent from %s is not the one named at launch. Unless the controller was upgraded meanwhile, "
         "something else answers at that address." % url)
folder = os.environ["WARMFLEET_AGENT_FOLDER"] = os.path.expanduser(os.environ["WARMFLEET_AGENT_FOLDER"])
os.makedirs(folder, 0o700, exist_ok=True)
path = os.path.join(folder, "agent.pyz")
with open(path, "wb") as file:
    file.write(body)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # or PID 1 would lose it until the agent listens
os.execv(sys.executable, [sys.executable, path])
"""

_NO_PYTHON = (
    f"{_ERROR_PREFIX}The image has no python3. Set resources.image_id to one with Python 3.9 or newer and bash."
)


def script(patience_seconds: float = 120) -> str:
    """Return a bash script that fetches the agent and replaces itself with it.

    The script needs `variables`, and either WARMFLEET_AGENT_TOKEN or WARMFLEET_AGENT_TOKEN_FILE.
    """
    digest = hashlib.sha256(agent_bundle.build()).hexdigest()
    return (
        f"command -v python3 >/dev/null || {{ echo {shlex.quote(_NO_PYTHON)} >&2; exit 127; }}\n"
        f"exec python3 -c {shlex.quote(_FETCH)} {digest} {patience_seconds:g}\n"
    )


def variables(context: BackendContext, folder: str) -> dict[str, str]:
    """Return the variables that `script` and the agent need. None is secret, and `folder` may start with `~`."""
    found = {"WARMFLEET_AGENT_URL": context.controller_url, "WARMFLEET_AGENT_FOLDER": folder}
    if context.controller_ca_pem:
        found["WARMFLEET_AGENT_CA_PEM"] = context.controller_ca_pem
    return found


def failure_reason(output: str) -> str | None:
    """Return why `script` gave up, if its output says so."""
    for line in reversed(output.splitlines()):
        _, marker, message = line.partition(_ERROR_PREFIX)
        if marker:
            return message.strip()
    return None
