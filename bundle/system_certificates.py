"""Makes the bundle's `ssl` module trust the system's certificates. The build has that module import this.

OpenSSL looks only where it was told to when it was compiled, and distributions differ. Setting
SSL_CERT_FILE would do too, but the user's own commands would inherit it.
"""

import os
from _ssl import _SSLContext

FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch and NixOS.
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora and Red Hat.
    "/etc/ssl/ca-bundle.pem",  # SUSE.
    "/etc/ssl/cert.pem",
)
FOLDER = "/etc/ssl/certs"


def set_default_verify_paths(context: _SSLContext) -> None:
    """Load the system's file and folder of certificates, or those that the user's variables name."""
    _SSLContext.set_default_verify_paths(context)
    if "SSL_CERT_FILE" not in os.environ and (file := next(filter(os.path.isfile, FILES), None)):
        context.load_verify_locations(cafile=file)
    if "SSL_CERT_DIR" not in os.environ and os.path.isdir(FOLDER):
        context.load_verify_locations(capath=FOLDER)
