"""Keeps targets' keys encrypted at rest."""

import base64
import hmac
import os
import secrets
from pathlib import Path

from cryptography.fernet import Fernet
from filelock import FileLock

from redloop.settings import Settings


class Vault:
    def __init__(self, settings: Settings) -> None:
        secret = settings.secret_key.get_secret_value() if settings.secret_key else _own_secret(settings.home)
        self._secret = secret.encode()
        self._fernet = Fernet(base64.urlsafe_b64encode(hmac.digest(self._secret, b"encryption", "sha256")))

    def seal(self, key: str) -> str:
        return self._fernet.encrypt(key.encode()).decode()

    def unseal(self, sealed: str) -> str:
        return self._fernet.decrypt(sealed).decode()

    def fingerprint(self, text: str) -> str:
        """Keyed, so that a copy of the database gives no way to test guesses."""
        return hmac.digest(self._secret, f"fingerprint {text}".encode(), "sha256").hex()


def write_private(path: Path, text: str) -> None:
    partial = path.with_suffix(".partial")
    with open(partial, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text + "\n")
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _own_secret(home: Path) -> str:
    path = home / "secret.key"
    with FileLock(home / "secret.lock"):
        if not path.exists():
            write_private(path, secrets.token_urlsafe(32))
    return path.read_text().strip()
