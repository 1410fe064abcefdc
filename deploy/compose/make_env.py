"""Write the secrets that docker-compose.yaml needs to `.env`, or to the file named as the argument."""

import base64
import os
import secrets
import sys
from pathlib import Path

NAMES = (
    "AIRFLOW_ADMIN_PASSWORD",
    "AIRFLOW_DATABASE_PASSWORD",
    "AIRFLOW_SECRET_KEY",
    "POSTGRES_PASSWORD",
    "WARMFLEET_DATABASE_PASSWORD",
    "WARMFLEET_SECRET_KEY",
    "WARMFLEET_TOKEN",
)


def main() -> None:
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2] / ".env"
    values = {name: secrets.token_hex(24) for name in NAMES}
    values["AIRFLOW_JWT_SECRET"] = secrets.token_hex(64)
    values["AIRFLOW_FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        sys.exit(f"{path} exists, and the volumes may depend on it. To start afresh: docker compose down -v; rm {path}")
    with os.fdopen(descriptor, "w") as file:
        file.writelines(f"{name}={value}\n" for name, value in sorted(values.items()))
    print(f"Wrote {path}. Airflow's user is admin, and its password is the AIRFLOW_ADMIN_PASSWORD there.")


if __name__ == "__main__":
    main()
