import io
import json

import pytest

from moorage.framework.documents import DocumentError, read_documents

VALUE = {"name": "caf\u00e9 \U0001f680", "list": [1, {"lit": True}]}
YAML = "name: caf\u00e9 \U0001f680\nlist:\n- 1\n- lit: true\n"
JSON = json.dumps(VALUE, indent="\t")


def parse(text):
    return read_documents(io.BytesIO(text if isinstance(text, bytes) else text.encode()), max_bytes=1_000_000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", [YAML, JSON, f"\t{JSON}", f"---\n{YAML}---\n# the end\n---\n"])
def test_a_file_reads_the_same_however_it_was_saved(text, newline, encoding):
    assert parse(text.replace("\n", newline).encode(encoding)) == [VALUE]


def test_dates_times_and_keys_stay_text():
    assert parse("a: 2026-01-02\nb: 12:30\nc: =\n1: 2.5\nno: 0x10") == [
        {"a": "2026-01-02", "b": "12:30", "c": "=", "1": 2.5, "false": 16}
    ]


def test_a_merged_key_may_be_overridden():
    assert parse("a: &a {x: 1, z: 2}\nb: {<<: *a, z: 3}")[0]["b"] == {"x": 1, "z": 3}


def test_documents_come_in_order_without_the_empty_ones():
    assert parse("---\n---\na: 1\n---\n- 2\n---\n") == [{"a": 1}, [2]]


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize(
    "rest", ["\n---\nb: 2", "\n# a comment\n---\nb: 2", '{"b": 2}', "\n...\n---\n{b: 2}"]
)
def test_what_may_follow_a_json_document_does_not_depend_on_its_size(size, rest):
    first = {"a": "x" * size}
    assert parse(json.dumps(first) + rest) == [first, {"b": 2}]


def test_nesting_up_to_the_limit_is_read():
    nested = "[" * 100 + "]" * 100
    assert parse(nested) == parse(f"---\n{nested}") == [json.loads(nested)]


def aliases(template):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{i + 1}: &a{i + 1} {template.replace('@', f'*a{i}')}\n" for i in range(150)
    )


LONG = "x" * 400_000
REFUSED = {
    "a repeated YAML key": ("a:\n  b: 1\n  b: 2", "line 3: the key 'b' appears twice"),
    "a repeated JSON key": ('{"a": 1, "a": 2}', "the key 'a' appears twice"),
    "a tab for indenting": ("a:\n\tb: 1", "line 2, column 1.*not tabs"),
    "a bare star": ("name: *\n", "write \\* in quotes"),
    "an unfinished object": ('{"a": 1', "line 1, column 8: not valid JSON.*cut short"),
    "an unfinished string": ('{"a": "b', "line 1, column 7: not valid JSON.*cut short"),
    "unfinished YAML": ("{a: 1", "line 2, column 1: not valid YAML or JSON"),
    "a fault in JSON, after what YAML cannot read": (
        '["\\ud83d\\ude80",\n1 2]',
        "line 2, column 3: not valid JSON",
    ),
    "a template that was not filled in": ("a: {{ .Values.name }}", "line 1"),
    "another encoding": ("a: caf\u00e9s".encode("cp1252"), "not text in UTF-8 or UTF-16"),
    "a Python object": ("a: !!python/name:os.getcwd", "line 1"),
    "a wrong tag": ("a: !!bool perhaps", "value that cannot be read"),
    "a number that is none": ("a: !!int many", "cannot be read"),
    "too many bytes": ("#" * 1_000_001, "limit of 1,000,000 bytes"),
    "JSON a level too deep": ("[" * 101 + "]" * 101, "more than 100 levels"),
    "very deep JSON": ("[" * 400_000 + "]" * 400_000, "more than 100 levels"),
    "very deep YAML": ("a: " + "[" * 400_000, "more than 100 levels"),
    "depth through aliases": (aliases("[@]"), "more than 100 levels"),
    "aliases that multiply": (aliases("[@, @]"), "more than 100,000 values"),
    "merges that multiply": (aliases("{<<: [@, @]}"), "more than 100,000 values"),
    "a long value, aliased": (f"a: &a {LONG}\nb: [{'*a,' * 49_000}]", "10,000,000 characters"),
    "a long value in a list, aliased": (f"a: &a [{LONG}]\nb: [{'*a,' * 49_000}]", "10,000,000 characters"),
    "a long key in a mapping, aliased": (
        f"a: &a {{? {LONG} : 1}}\nb: [{'*a,' * 49_000}]",
        "10,000,000 characters",
    ),
    "a long value, aliased as a key": (f"a: &a {LONG}\nb: [{'{*a : 1},' * 49_000}]", "10,000,000 characters"),
    "an alias inside its own value": ("a: &a [*a]", "line 1: the alias \\*a"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_its_cause(text, message):
    with pytest.raises(DocumentError, match=message):
        parse(text)


def test_a_folder_is_no_file(tmp_path):
    with pytest.raises(DocumentError, match="cannot be read: Is a directory"):
        read_documents(tmp_path, max_bytes=1_000_000)


def test_an_endless_number_is_text_as_it_is_to_kubectl():
    assert parse("a: " + "9" * 5000) == [{"a": "9" * 5000}]
