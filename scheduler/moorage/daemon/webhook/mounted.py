"""The serving certificate, as a folder has it. It may appear or change at any time, as a mounted Secret does."""

import ssl
from collections.abc import Callable
from pathlib import Path

import anyio
import structlog
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

log = structlog.get_logger()

POLL_SECONDS = 1


class MountedCertificate:
    def __init__(self, folder: Path) -> None:
        self.context: ssl.SSLContext | None = None
        self.fingerprint = ""
        self.trouble = ""  # Why the files as they now are cannot be used.
        self._files = (folder / "tls.crt", folder / "tls.key")
        self._loaded: list[bytes] = []
        self._reload()

    async def follow(self, on_change: Callable[[], None]) -> None:
        while True:
            await anyio.sleep(POLL_SECONDS)
            fingerprint, trouble = self.fingerprint, self.trouble
            self._reload()
            if self.fingerprint != fingerprint:
                on_change()
            elif self.trouble and self.trouble != trouble:
                log.warning("cannot load the webhook's certificate", error=self.trouble)

    def _reload(self) -> None:
        """If the files cannot be used, the former certificate stays."""
        try:
            if (contents := self._read()) != self._loaded:
                certificate = x509.load_pem_x509_certificate(contents[0])
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*self._files, password=b"")  # With None, OpenSSL may prompt for one.
                if self._read() != contents:
                    return
                self.context, self._loaded = context, contents
                self.fingerprint = certificate.fingerprint(SHA256()).hex()
                log.info(
                    "loaded the webhook's certificate", expires=certificate.not_valid_after_utc.isoformat()
                )
            self.trouble = ""
        except (ssl.SSLError, ValueError):
            self.trouble = "{} and {} are not a PEM certificate and its unencrypted key".format(*self._files)
        except OSError as error:
            self.trouble = f"{error.filename}: {error.strerror}"

    def _read(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]
