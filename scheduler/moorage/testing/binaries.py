"""Finds etcd, the Kubernetes programs and Helm, and installs them from conda-forge on first use."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from moorage.testing.errors import ControlPlaneError


def find_program(name: str, version: str) -> Path:
    """The path of a program such as `kubectl`. `KUBEBUILDER_ASSETS` names a folder to use instead of ours."""
    wanted = [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd"]
    return _from_assets(name) or _installed(f"Kubernetes {version}", wanted) / "bin" / name


def find_helm(version: str) -> Path:
    """As `find_program`, but installed apart, so that only those who use Helm download it."""
    wanted = [f"kubernetes-helm {version}.*"]
    return _from_assets("helm") or _installed(f"Helm {version}", wanted) / "bin" / "helm"


def _from_assets(name: str) -> Path | None:
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if not assets:
        return None
    program = Path(assets).absolute() / name
    if not os.access(program, os.X_OK):
        raise ControlPlaneError(
            f"KUBEBUILDER_ASSETS is {assets}, which has no program {name}. Add it, or unset the variable."
        )
    return program


def _installed(title: str, wanted: list[str]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moorage"
    prefix = cache / title.lower().replace(" ", "-")
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():  # Another process may have installed it while we waited.
            print(f"Installing {title} from conda-forge in {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(title, wanted, prefix, cache / "packages"))
            complete.touch()
    return prefix


async def _install(title: str, wanted: list[str], prefix: Path, package_cache: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise ControlPlaneError("The local control plane needs: pip install 'moorage[testing]'") from None
    try:
        machine = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
        await rattler.install(packages, prefix, cache_dir=package_cache, show_progress=False)
    except Exception as error:  # rattler's errors share no base class.
        raise ControlPlaneError(
            f"Cannot install {title} from conda-forge: {error}\n"
            "To use your own programs, name their folder in KUBEBUILDER_ASSETS."
        ) from error
