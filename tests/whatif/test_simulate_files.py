import json

import pytest
import yaml

from tests.whatif.support import homes, run

CLEAN = """\
apiVersion: v1
kind: Node
metadata: {name: n1}
status:
  capacity: {cpu: 3, memory: 2e9, pods: 110}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 3
  template:
    metadata:
      labels: {since: "2024-01-01"}
    spec:
      containers:
        - name: db
          resources:
            requests: {cpu: 1.5, memory: 1e9}
"""
OBJECTS = list(yaml.safe_load_all(CLEAN))
LIST = json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent=4)
NULLS = "  creationTimestamp: null\n  labels:\n  name: db"
SAME = {
    "clean": CLEAN.encode(),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "empty documents": f"---\n# Source: chart\n---\n{CLEAN}---\n".encode(),
    "nulls": CLEAN.replace("  name: db\nspec", f"{NULLS}\nspec").encode(),
    "a whole number with a point": CLEAN.replace("replicas: 3", "replicas: 3.0").encode(),
    "an unquoted date": CLEAN.replace('"', "").encode(),
    "a merge key": CLEAN.replace("{cpu: 1.5,", "{<<: {cpu: 1.5, memory: 9Gi},").encode(),
    "a JSON list": LIST.encode(),
    "a JSON list with nulls": LIST.replace('"replicas"', '"selector": null, "replicas"').encode(),
    "JSON in UTF-16": LIST.encode("utf-16"),
    "JSON documents in a row": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "a YAML list": yaml.safe_dump(json.loads(LIST)).encode(),
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
DEEP = "[" * 100_000 + "]" * 100_000
CPU = (
    "StatefulSet default/db: spec.template.spec.containers[0].resources.requests.cpu: '1,5' is not a quantity"
)
BAD = {
    "a decimal comma": (CLEAN.replace("1.5", '"1,5"'), CPU),
    "a node's quantity": (CLEAN.replace("2e9", "2GB"), "Node n1: status.capacity.memory: '2GB'"),
    "a tab": (CLEAN.replace("  replicas", "\treplicas"), "line 12, column 1"),
    "two billion": (
        CLEAN.replace("replicas: 3", "replicas: 2000000000"),
        "db: spec.replicas: brings the new pods to 2,",
    ),
    "below zero": (
        CLEAN.replace("replicas: 3", "replicas: -1"),
        "db: spec.replicas: expected an integer >= 0",
    ),
    "a number for text": (
        CLEAN.replace('"2024-01-01"', "7"),
        "metadata.labels.since: expected text, got an integer; put",
    ),
    "a kind in lower case": (CLEAN.replace("Node", "node"), "kind: did you mean Node?"),
    "no kind": (CLEAN.replace("kind: StatefulSet\n", ""), "document 2: db: kind: is missing"),
    "no containers": (
        CLEAN.replace("containers", "container"),
        "db: spec.template.spec.container: is no field of this kind",
    ),
    "an unknown class": (
        CLEAN + "      priorityClassName: x\n",
        "priorityClassName: there is no PriorityClass x",
    ),
    "a template": ("kind: Pod\nmetadata:\n  name: {{ .Values.name }}\n", "line 3: a key must be text"),
    "an alias bomb": (BOMB, "aliases stand for more than"),
    "deep JSON": (DEEP, "nested more than 100 levels"),
    "deep JSON in a list": (LIST.replace('"n1"', f'"n1", "x": {DEEP}'), "nested more than 100 levels"),
    "deep YAML": (f"a: {DEEP}", "nested more than 100 levels"),
    "a long dump cut short": (LIST.replace("[", "[" + "\n" * 70_000, 1)[:-9], "not valid JSON"),
    "prose": ("error: you must be logged in", "document 1: kind: is missing"),
    "a misspelt field": (
        CLEAN.replace("resources:", "resource:"),
        "db: spec.template.spec.containers[0].resource: is no field",
    ),
    "a misspelt size": (CLEAN.replace("replicas:", "replica:"), "db: spec.replica: is no field"),
    "a misspelt kind": (
        CLEAN.replace("StatefulSet", "Deploymnet"),
        "has no Deploymnet in apps/v1; did you mean Deployment?",
    ),
    "a version that is gone": (
        CLEAN.replace("apps/v1", "apps/v1beta2"),
        "has no StatefulSet in apps/v1beta2",
    ),
    "no for a name": (CLEAN.replace("n1", "n"), "metadata.name: expected text"),
    "only comments": ("# Source: chart\n---\n", "there is no object"),
    "nothing": ("", "there is no object"),
}


@pytest.mark.parametrize("data", SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_one_result(data):
    done = run("-f", "-", "-o", "json", stdin=data)
    assert homes(json.loads(done.stdout)) == {"db-0": "n1", "db-1": "n1", "db-2": None}


def test_a_folder_is_read_whole_but_for_hidden_and_other_files(tmp_path):
    for name, text in {
        "a.json": json.dumps(OBJECTS[0]),
        "sub/b.yml": json.dumps(OBJECTS[1]),
        ".git/c.yaml": "[",
        "d.md": "[",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert run("-f", tmp_path).stdout.startswith("Placed 2 of 3 pods; 1 would stay Pending.")


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=BAD)
def test_a_bad_file_is_named_with_its_object_and_field(tmp_path, text, message):
    (file := tmp_path / "bad.yaml").write_text(text)
    done = run("-f", file)
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith(f"moorage: {file}: ")
    assert message in done.stderr


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**30 + 1)
    assert "larger than the limit" in run("-f", tmp_path).stderr
