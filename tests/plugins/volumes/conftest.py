import pytest

from moorage.testing import Harness


@pytest.fixture(autouse=True)
def no_watch_or_hint_raises(monkeypatch):
    """A hint that raises wakes the pod, so without this a broken one would pass."""
    made, init = [], Harness.__init__

    def noting(self, *args, **options):
        init(self, *args, **options)
        made.append(self)

    monkeypatch.setattr(Harness, "__init__", noting)
    yield
    assert [problem for h in made for problem in h.problems] == []
