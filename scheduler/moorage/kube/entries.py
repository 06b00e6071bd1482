"""The entries of a kubeconfig. As in kubectl, a field that is not known here is passed over."""

import os
from base64 import b64decode
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field


class Context(Struct):
    cluster: str | int = ""
    user: str | int = ""
    namespace: str | int = ""


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []

    def anchor(self, folder: Path) -> None:
        self.certificate_authority = _within(folder, self.certificate_authority)

    def authority(self) -> bytes:
        return _content("certificate-authority", self.certificate_authority, self.certificate_authority_data)


class Variable(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None

    def anchor(self, folder: Path) -> None:
        self.token_file = _within(folder, self.token_file)
        self.client_certificate = _within(folder, self.client_certificate)
        self.client_key = _within(folder, self.client_key)
        if self.exec and os.sep in self.exec.command:  # A bare name is looked up in $PATH.
            self.exec.command = _within(folder, self.exec.command)

    def key_pair(self) -> tuple[bytes, bytes]:
        certificate = _content("client-certificate", self.client_certificate, self.client_certificate_data)
        return certificate, certificate and _content("client-key", self.client_key, self.client_key_data)

    def bearer_token(self) -> str:
        """The file's, since that is what rotates. `token` stands in while the file cannot be read."""
        try:
            return _content("tokenFile", self.token_file, "").decode(errors="replace").strip() or self.token
        except ValueError:
            if not self.token:
                raise
            return self.token


def _within(folder: Path, name: str) -> str:
    return name and str(folder / name)


def _content(name: str, file: str, data: str) -> bytes:
    if file and data:
        raise ValueError(f"{name} and {name}-data are both set; keep one")
    try:
        content = Path(file).read_bytes() if file else b64decode(data)
    except OSError as error:
        raise ValueError(f"{name}: {file}: {error.strerror}") from None
    except ValueError:
        raise ValueError(f"{name}: not a file name" if file else f"{name}-data is not base64") from None
    if file and not content.strip():
        raise ValueError(f"{name}: {file} is empty")
    return content
