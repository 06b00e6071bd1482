"""TLS contexts that accept what Go's do, made from certificates and keys in memory."""

import ssl
from tempfile import TemporaryFile


def client_context(authority: bytes, *, insecure: bool = False) -> ssl.SSLContext:
    """Trusts the PEM certificates in `authority`, or the system's if it is empty. Raises ssl.SSLError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go trusts whatever is listed, be it a root or an intermediate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority:
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        context.load_default_certs()
    return context


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """The ssl module loads only files. These have no name, so they go with the process however it ends."""
    with TemporaryFile() as certificate_file, TemporaryFile() as key_file:
        for file, content in ((certificate_file, certificate), (key_file, key)):
            file.write(content)
            file.seek(0)
        context.load_cert_chain(
            f"/dev/fd/{certificate_file.fileno()}", f"/dev/fd/{key_file.fileno()}", password=""
        )
