"""Keeps what Airflow masks out of the scripts that the page shows of a job."""

from warmfleet.airflow.compat import redact
from warmfleet.spec import Spec
from warmfleet.spec.redaction import mask, secret_values


def masked_scripts(spec: Spec) -> dict[str, str] | None:
    """Return the masked form of each script that holds a secret which only Airflow knows, or None if none does.

    A template such as `{{ conn.db.password }}` puts such a secret into a script.
    """
    secrets = secret_values(spec)
    scripts = {name: mask(text, secrets) for name, text in (("setup", spec.setup), ("run", spec.run)) if text}
    return {name: masked for name, text in scripts.items() if (masked := str(redact(text))) != text} or None
