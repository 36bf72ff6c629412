import pytest

from gridstride.torch import _routes


@pytest.fixture(params=["as small", "as large"])
def each_global_mean(request, monkeypatch):
    """A small input then takes each of the global mean's two routes."""
    if request.param == "as large":
        monkeypatch.setattr(_routes, "_is_small", lambda *_: False)
