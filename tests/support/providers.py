"""An environment that has Warmfleet beside the providers that are usual in production."""

import subprocess
import sys

from uv import find_uv_bin

from tests.support.airflow import ROOT

ENVIRONMENT = ROOT / ".state/providers"
PROVIDERS = {"celery": "3.26.0", "cncf-kubernetes": "12.0.0", "fab": "3.12.0", "git": "1.0.1"}


def install():
    """Make the environment, or bring it up to date. It has the project's own versions of all that the two share."""
    pins = ROOT / "constraints.txt"
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, ENVIRONMENT], check=True)
    providers = [f"apache-airflow-providers-{name}=={version}" for name, version in PROVIDERS.items()]
    packages = ["--editable", f"{ROOT}[kubernetes,postgres]", "celery[redis]", *providers]
    command = [*uv, "pip", "install", "--python", ENVIRONMENT, "--compile-bytecode", "--constraint", pins, *packages]
    subprocess.run(command, check=True)
