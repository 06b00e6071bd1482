"""Certificate authorities for tests of who trusts whom."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
HOST = "api.invalid"  # Only a test's own proxy knows the way there.


class Certificate:
    """Good for a user of this name, and for a server on loopback or at HOST."""

    def __init__(self, name, issuer=None, is_authority=False):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer, now, day = issuer or self, datetime.now(UTC), timedelta(days=1)
        hosts = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost"), x509.DNSName(HOST)]
        builder = (
            x509.CertificateBuilder(
                issuer._name,
                self._name,
                self._key.public_key(),
                x509.random_serial_number(),
                now - day,
                now + day,
            )
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        )
        self.pem = builder.sign(issuer._key, hashes.SHA256()).public_bytes(PEM).decode()
        self.key_pem = self._key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()

    def save(self, stem):
        files = stem.with_suffix(".crt"), stem.with_suffix(".key")
        for file, text in zip(files, (self.pem, self.key_pem), strict=True):
            file.write_text(text)
        return files
