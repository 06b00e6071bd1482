"""Installed outside the checkout, `moorage run` binds a pod."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from moorage.testing.manifests import node, pod
from tests.e2e.daemon.support import wait_bound

ROOT = Path(__file__).parents[3]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel(folder):
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", ROOT, cwd=folder)
    return next(folder.glob("moorage-*.whl"))


def git_url(folder):
    """Of a new repository, so that it holds the files as they are now and not as last committed."""
    repository = folder / "repository"
    for name in ("scheduler", "plugins", "queue"):
        shutil.copytree(ROOT / name, repository / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Snapshot"]):
        run(*git, *step, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_moorage_binds_a_pod(plane, tmp_path, source):
    venv = tmp_path / "venv"
    python = venv / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    # The dependencies are borrowed, to need no network. A folder named in a .pth file does not have its own
    # .pth files read, so the editable checkout stays out of sight.
    next(venv.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", source(tmp_path)]
    run(python, *PIP[1:], *install, cwd=tmp_path)
    assert run(python, "-c", "import moorage; print(moorage.__file__)", cwd=tmp_path).startswith(str(venv))

    plane.client.create_all([node("n1"), pod("web")])
    plane.start_moorage(command=[venv / "bin" / "moorage"]).wait_ready()
    assert wait_bound(plane, "web") == "n1"
