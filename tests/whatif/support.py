import json

from typer.testing import CliRunner

from moorage.cli import app

ZONE = "topology.kubernetes.io/zone"


def run(*flags, stdin=None):
    return CliRunner().invoke(app, ["simulate", *map(str, flags)], input=stdin, catch_exceptions=False)


def simulated(*manifests, flags=()):
    done = run("-f", "-", "-o", "json", *flags, stdin=json.dumps(manifests))
    assert done.exit_code in (0, 1), done.stderr
    outcome = json.loads(done.stdout)
    assert done.exit_code == (not outcome["safe"])
    assert (
        not (outcome["safe"] and any(each["node"] is None for each in outcome["pods"]))
        or "--ignore-pending" in flags
    )
    return outcome


def homes(outcome):
    return {each["name"]: each["node"] for each in outcome["pods"]}


def thing(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def stored(manifest):
    """As if it came from a dump."""
    return {
        **manifest,
        "metadata": {**manifest["metadata"], "uid": manifest["metadata"]["name"], "resourceVersion": "1"},
    }
