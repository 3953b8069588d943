"""Libraries that import onnxruntime give the same results after `install()`. A fallback is an error in their runs."""

import pickle
from pathlib import Path

import pytest
from building import assert_near
from support import run


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "models", "tolerance"),
    [("rapidocr", 3, 1e-5), ("fastembed", 1, 1e-5), ("piper", 1, 1e-3), ("silero_vad", 2, 0)],
)
def test_the_results_stay(tmp_path, monkeypatch, name, models, tolerance):
    monkeypatch.setenv("MKLDNN_PY_CACHE", str(tmp_path))
    results = []
    for options in ([], ["install"]):
        run(Path(__file__).with_name("libraries.py"), name, tmp_path / "result", *options)
        results.append(pickle.loads((tmp_path / "result").read_bytes()))
    assert len(list(tmp_path.glob("sessions/*.net"))) == models
    assert len(results[0]) >= 2
    for theirs, ours in zip(*results, strict=True):
        assert_near(ours, theirs, tolerance)
