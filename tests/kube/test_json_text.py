"""Whatever JSON the API server stores can be read, and any text can be written."""

import json
import random

import msgspec
import pytest

from moorage import Pod
from moorage.kube import json_text
from moorage.kube.json_text import decode, encode, pruned, repaired, split_list

AWKWARD = ['"', "\\", "\\\\", '\\"', "[", "]", "{", "}", ",", "\\ud800", "é", "😀", "a"]


def value(rng, depth):
    text = "".join(rng.choices(AWKWARD, k=rng.randrange(6)))
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([text, 1, None])
    children = [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return children if rng.random() < 0.5 else {f"{text}{n}": each for n, each in enumerate(children)}


def emptied(tree, depth):
    if isinstance(tree, list):
        return [emptied(each, depth - 1) for each in tree if depth > 1]
    if isinstance(tree, dict):
        return {key: emptied(each, depth - 1) for key, each in tree.items() if depth > 1}
    return tree


@pytest.mark.parametrize("chunk", [1, 7, 1000])
async def test_pruning_and_splitting_agree_with_a_parser_wherever_the_chunks_end(chunk, monkeypatch):
    monkeypatch.setattr(json_text, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(json_text, "MAX_DEPTH", 5)
    rng = random.Random(chunk)
    for _ in range(30):
        items = [{"spec": value(rng, 6)} for _ in range(rng.randrange(4))]
        page = {"metadata": {"shard": {"of": []}}, "items": items, "kind": "List"}
        text = json.dumps(page).encode()
        assert json.loads(repaired(text)) == json.loads(pruned(text)) == emptied(page, 5)
        envelope, raws = await split_list(text)
        assert json.loads(envelope) == {**page, "items": []}
        assert [json.loads(bytes(each)) for each in raws] == items


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (rb'"\ud800"', "\ufffd"),
        (rb'"\uDC00\ud800"', "\ufffd\ufffd"),
        (rb'"\ud800\ud83d\ude00\ude00"', "\ufffd😀\ufffd"),
        (rb'"\\ud800\udc00"', "\\ud800\ufffd"),
        (b'"\xff"', "\ufffd"),
    ],
)
def test_a_broken_character_reads_as_it_does_in_go(text, meaning):
    assert decode(msgspec.json.decode, text) == meaning


@pytest.mark.parametrize(("year", "nearest"), [("0000", 1), ("-0001", 1), ("10000", 9999)])
def test_a_date_that_python_lacks_becomes_the_nearest(year, nearest):
    text = f'{{"status":{{"startTime":"{year}-02-29T00:00:00Z"}}}}'.encode()
    assert decode(msgspec.json.Decoder(Pod).decode, text).status.start_time.year == nearest


def test_half_a_surrogate_pair_is_written_as_a_question_mark():
    assert json.loads(encode({"a\ud800": ("é\udc00",)})) == {"a?": ["é?"]}


def test_a_null_field_reads_as_one_left_out():
    text = rb'{"spec":{"volumes":null,"nodeName":"\"a\":null,","containers":null},"status":{"phase":null}}'
    spec = decode(msgspec.json.Decoder(Pod).decode, text).spec
    assert (spec.volumes, spec.node_name, spec.containers) == ((), '"a":null,', ())
