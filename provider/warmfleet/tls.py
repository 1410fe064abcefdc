"""The TLS settings with which we call other servers. The agent's bundle carries this module."""

from __future__ import annotations

import os
import ssl


def client_context(ca_file: str | os.PathLike[str] | None = None, ca_pem: str | None = None) -> ssl.SSLContext:
    """Return a context that trusts the given authority, or the system's authorities if none is given."""
    context = ssl.create_default_context(cafile=ca_file, cadata=ca_pem)
    # From Python 3.13 on, strict checking would refuse an authority made with a plain `openssl req -x509`.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
