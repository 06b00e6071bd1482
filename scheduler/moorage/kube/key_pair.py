"""Gives the ssl module a private key, which it loads only from a file, without leaving that file behind."""

import ssl
from tempfile import TemporaryFile


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """The files have no name in any folder, so they go with the process however it ends."""
    with TemporaryFile() as certificate_file, TemporaryFile() as key_file:
        for file, content in ((certificate_file, certificate), (key_file, key)):
            file.write(content)
            file.seek(0)
        context.load_cert_chain(
            f"/dev/fd/{certificate_file.fileno()}", f"/dev/fd/{key_file.fileno()}", password=""
        )
