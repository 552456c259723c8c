import pytest

from tensorlite.transforms.jit import cache


@pytest.fixture
def traces(monkeypatch):
    """A list that gets an entry each time that `jit` records a function."""
    calls, trace_call = [], cache.trace_call
    monkeypatch.setattr(cache, "trace_call", lambda *args: calls.append(args[0]) or trace_call(*args))
    return calls
