"""A search carries on only under the options that it began with."""

import pytest

import dfonnx
from dfonnx.commands.fuzz.search import Search

BEGUN = {"baseline_options": {"std": [0.99]}, "limit": 20, "out": "run"}


@pytest.fixture
def _interrupted(model, data, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(dfonnx.Interrupted):
        patch.setattr(Search, "run", stop)
        dfonnx.fuzz(model, data, baseline=model, **BEGUN)


@pytest.mark.usefixtures("_interrupted")
def test_other_options_for_either_model_are_refused(model, data):
    for other in ({"std": [0.98]}, {"std": [0.99], "mean": [0.001]}, None):
        with pytest.raises(dfonnx.SettingsError, match=r"under \[baseline\]"):
            dfonnx.fuzz(model, data, baseline=model, resume=True, **BEGUN | {"baseline_options": other})
    with pytest.raises(dfonnx.SettingsError, match="--fit stretch"):
        dfonnx.fuzz(model, data, baseline=model, resume=True, fit="letterbox", **BEGUN)
    assert not dfonnx.fuzz(model, data, baseline=model, resume=True, **BEGUN).partial
