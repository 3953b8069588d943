"""Streams, on decoders that are written by hand and on recurrent models."""

import copy
import pickle
import tracemalloc

import grouped_decoders as decoders
import numpy as np
import onnx
import pytest
from building import assert_as_onnx_runtime, assert_near, compiled, parsed
from grouped_decoders import SHARED, SIZE, WORDS, whole
from hypothesis import given
from stream_trials import assert_as_whole_texts
from support import normal, run_code, scaled_examples, seeds

import mkldnn_py as mk


@pytest.fixture(scope="module")
def decoder():
    return compiled(decoders.grouped(np.random.default_rng(0), options=", local_window_size=300"))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("options", ["", ", local_window_size=3", ", softcap=0.7, scale=0.4", ", rotary_interleaved=1"])
def test_grouped_attention_as_onnx_runtime(rng, is_packed, options):
    def feed(batch, added, past, padding=0):
        mask = np.ones((batch, past + added), np.int64)
        mask[1:, past - padding : past] = 0
        pasts = {f"past_key_values.0.{kind}": normal(rng, batch, SHARED, past, SIZE) for kind in ("key", "value")}
        for x in pasts.values():
            x[1:, :, past - padding :] = 0
        return {"input_ids": rng.integers(WORDS, size=(batch, added)), "attention_mask": mask, **pasts}

    feeds = feed(2, 9, 0), feed(1, 1, 20), feed(1, 5, 7), feed(3, 1, 8, padding=3)
    network = assert_as_onnx_runtime(decoders.grouped(rng, is_packed, options), *feeds)
    assert [step.op for step in network.explain(**feeds[1]) if step.kernel == "numpy"] == []


@scaled_examples(0.2)
@given(seeds)
def test_any_use_of_a_stream_gives_what_the_whole_text_does(decoder, rng):
    assert_as_whole_texts(decoder, rng, WORDS, pads_anywhere=False)


def test_a_token_runs_in_place_and_natively(decoder):
    stream = decoder.stream(last=True)
    assert stream([[1, 2, 3]]).shape == (1, 1, WORDS)
    steps = stream.explain([[4]])
    assert {"attention:in place", "rotate"} <= {step.kernel for step in steps} and "all native" in str(steps)
    assert [step.shape[2] for step in steps if step.op == "Append"] == [4, 4]
    assert stream.profile([[4] * 9])[-1].shape == (1, 1, WORDS)
    assert stream.length == 3


def test_a_stream_loads_no_compiler_and_makes_one_program(tmp_path, rng):
    onnx.save(decoders.grouped(rng), tmp_path / "model.onnx")
    mk.compile_network(tmp_path / "model.onnx", tmp_path / "net")
    code = """
        network = mk.Network(sys.argv[1])
        for batch, last in ((1, True), (3, False)):
            stream = network.stream(last=last)
            for count in (1, 300, 1, 2):
                stream(np.ones((batch, count), np.int64))
        assert "mkldnn_py.compiler.tracing" not in sys.modules
    """
    run_code(code, tmp_path / "net")


def test_a_merged_decoder(rng):
    network, tokens = compiled(decoders.merged(rng)), rng.integers(WORDS, size=(2, 12))
    assert_as_onnx_runtime(decoders.merged(np.random.default_rng(1)), whole(network, tokens))
    stream = network.stream()
    parts = [stream(part) for part in np.split(tokens, [5, 6, 9], 1)]
    assert_near(np.concatenate(parts, 1), network(**whole(network, tokens))[0])
    assert [step.op for step in stream.explain(tokens[:, :1])].count("Append") == 2


def test_a_call_that_fails_leaves_it_as_it_was(decoder, monkeypatch):
    stream = decoder.stream()
    stream([[1, 2, 3]])
    expected = stream.copy()([[4]])
    for inputs, error, cause in [
        ({"input_ids": [[4, WORDS]]}, IndexError, "at positions 3 to 4: .*from -50 to 49"),
        ({"input_ids": [[1] * 700]}, IndexError, "at positions 3 to 702: .*to 699"),
        ({"input_ids": [[1], [2]]}, ValueError, "a batch of 1"),
        ({"input_ids": [4]}, ValueError, "needs 2 axes"),
        ({"input_ids": np.zeros((1, 0), np.int64)}, ValueError, "is empty"),
        ({"input_ids": [[4]], "attention_mask": [[1, 1]]}, ValueError, r"must be \[1, 1\] or \[1, 4\]"),
        ({"input_ids": [[4]], "attention_mask": [[0, 1, 1, 1]]}, ValueError, "pad on the right"),
        ({"input_ids": [[4]], "past_key_values.0.key": 1}, ValueError, "its own to fill"),
        ({"tokens": [[4]]}, ValueError, "'tokens' is not one of its inputs"),
        ({}, ValueError, "'input_ids' is missing"),
    ]:
        with pytest.raises(error, match=cause):
            stream(**inputs)
    with pytest.raises(ValueError, match="length"):
        stream.truncate(4)
    run = decoder._run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(decoder, "_run", interrupted)
        stream([[9, 9]])
    np.testing.assert_array_equal(stream([[4]]), expected)
    assert copy.deepcopy(stream).length == 4
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(stream)


def test_a_token_copies_no_cache(decoder):
    stream = decoder.stream()
    stream(np.ones((4, 400), np.int64))
    tracemalloc.start()
    stream(np.ones((4, 1), np.int64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * SHARED * 400 * SIZE * 4 / 2


def test_the_bits_do_not_depend_on_the_threads(tmp_path, rng):
    onnx.save(decoders.grouped(rng), tmp_path / "model.onnx")
    mk.compile_network(tmp_path / "model.onnx", tmp_path / "net")
    streams, tokens = (
        [mk.Network(tmp_path / "net", threads=n).stream() for n in (1, 3)],
        rng.integers(WORDS, size=(1, 690)),
    )
    for part in np.split(tokens, [687, 688], 1):
        np.testing.assert_array_equal(*[stream(part) for stream in streams])


def test_a_recurrent_model(rng):
    text = """(float[b, 8] x, float[2, ?, 8] state) => (float[b, 8] y, float[2, ?, 8] stateN) {
        more = Add(state, x)  stateN = Tanh(more)  y = ReduceMax<keepdims=0>(stateN, zero) }"""
    network, chunks = compiled(parsed(text, zero=[0])), normal(rng, 4, 3, 8)
    stream, state = network.stream(carry={"stateN": "state"}), np.zeros((2, 3, 8), np.float32)
    for chunk in chunks:
        y, state = network(chunk, state)
        np.testing.assert_array_equal(stream(chunk), y)
    with pytest.raises(ValueError, match="'state' keeps no earlier states"):
        stream.truncate(8)
    stream.truncate(0)
    np.testing.assert_array_equal(stream(chunks[0], state=state), network(chunks[0], state)[0])
    for carry, cause in [
        (None, "nothing to carry"),
        ({"state": "stateN"}, "maps an output to an input"),
        ("x", "must map"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            network.stream(carry)


def test_a_cache_that_slides_is_carried_as_it_is(rng):
    text = """(float[b, n, 4] x, float[b, p, 4] old) => (float[b, 1, 4] y, float[b, t, 4] new) {
        all = Concat<axis=1>(old, x)  new = Slice(all, start, end, one)  y = ReduceSum(new, one) }"""
    stream = compiled(parsed(text, start=[-3], end=[2**62], one=[1])).stream({"new": "old"})
    x = normal(rng, 2, 7, 4)
    results = [stream(part) for part in np.split(x, [2, 3], 1)]
    assert_near(results[-1], x[:, -3:].sum(1, keepdims=True))
