import typing

import pytest

import moorage


def classes_in(hint):
    if isinstance(origin := typing.get_origin(hint) or hint, type):
        yield origin
    for each in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(each)


@pytest.mark.parametrize("owner", [moorage.Plugin, moorage.Index, moorage.Scheduler, moorage.Api])
def test_every_type_in_what_an_author_overrides_or_calls_is_exported(owner):
    methods = [getattr(owner, name) for name in vars(owner) if not name.startswith("_")]
    hints = [hint for each in methods if callable(each) for hint in typing.get_type_hints(each).values()]
    ours = {each.__name__ for each in classes_in(hints) if each.__module__.startswith("moorage")}
    assert "Pod" in ours
    assert ours <= set(moorage.__all__)
