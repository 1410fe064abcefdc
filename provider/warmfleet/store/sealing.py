"""Encryption and keyed digests, all derived from the controller's one secret key."""

import base64
import hmac
import secrets

from cryptography.fernet import Fernet

from warmfleet.home import Home, write_private
from warmfleet.model.errors import InvalidInputError

_MIN_KEY_LENGTH = 16


class Sealer:
    def __init__(self, key: str) -> None:
        if len(key) < _MIN_KEY_LENGTH:
            raise InvalidInputError(
                f"The secret key must have at least {_MIN_KEY_LENGTH} characters. `openssl rand -hex 32` makes one."
            )
        self._key = key.encode()
        self._cipher = Fernet(base64.urlsafe_b64encode(hmac.digest(self._key, b"encryption", "sha256")))

    @classmethod
    def load(cls, home: Home, configured: str | None) -> "Sealer":
        if configured is not None:
            return cls(configured)
        if not home.secret_key.exists():
            write_private(home.secret_key, secrets.token_hex(32) + "\n")
        return cls(home.secret_key.read_text().strip())

    def seal(self, text: str) -> str:
        return self._cipher.encrypt(text.encode()).decode()

    def unseal(self, sealed: str) -> str:
        return self._cipher.decrypt(sealed).decode()

    def digest(self, purpose: str, text: str) -> str:
        """Return a digest of the text. It is keyed, so that a stored digest lets no one test guesses at a secret."""
        return hmac.digest(self._key, f"{purpose}:{text}".encode(), "sha256")[:20].hex()
