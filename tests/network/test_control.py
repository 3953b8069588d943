"""Branches, loops, random numbers, and sizes that follow from data."""

import numpy as np
import onnx
import pytest
from building import assert_as_onnx_runtime, compiled, parsed
from support import normal, run_code

import mkldnn_py as mk
from mkldnn_py.values import limits

ENDLESS = """(float[n] x) => (float[n] y, float[m, n] all) {
    yes = Constant <value = bool {1}> ()
    y, all = Loop("", yes, x) <body = body (int64 i, bool go, float[n] a) => (bool on, float[n] b, float[n] c) {
        on = Identity(go)  b = Neg(a)  c = Identity(b)
    }>
}"""


def test_selections_of_any_size_share_their_programs(rng):
    text = """(float[n, 8] x) => (float[m, 8] y, int64[k] kinds, float[t] top, int64[r] range) {
        sums = ReduceSum <keepdims = 0> (x, one)  keep = Greater(sums, zero)  found = NonZero(keep)
        rows = Compress <axis = 0> (x, keep)  y = MatMul(rows, w)
        whole = Cast <to = 7> (sums)  kinds = Unique(whole)
        count = Shape <start = 1> (found)  top, where = TopK(sums, count)
        most = ReduceMax <keepdims = 0> (whole)  range = Range(first, most, step)
    }"""
    model = parsed(text, one=[1], zero=np.float32(0), w=normal(rng, 8, 8), first=-2, step=1)
    network = assert_as_onnx_runtime(model, *[{"x": normal(rng, rows, 8)} for rows in range(20, 60)])
    assert network._programs.made <= 6
    assert network(-np.ones((3, 8), "f4"))[0].shape == (0, 8)


def test_a_loop_that_ends_on_its_data_with_a_branch_inside(rng):
    text = """(float[1, 8] x) => (float[1, 8] y, float[steps] norms) {
        yes = Constant <value = bool {1}> ()
        y, norms = Loop(most, yes, x) <body = b (int64 i, bool go, float[1, 8] h) => (bool on, float[1, 8] z, float n) {
            n = ReduceL2 <keepdims = 0> (h)  on = Greater(n, least)  odd = Mod(i, two)  is_odd = Cast <to = 9> (odd)
            z = If(is_odd) <
                then_branch = t () => (float[1, 8] p) { p = MatMul(h, w) },
                else_branch = e () => (float[1, 8] q) { q = Tanh(h) }
            >
        }>
    }"""
    model = parsed(text, most=50, two=2, least=np.float32(0.01), w=normal(rng, 8, 8) / 8)
    feeds = [{"x": normal(rng, 1, 8) * scale} for scale in (1e-4, 0.1, 10)]
    network = assert_as_onnx_runtime(model, *feeds)
    assert any("panels" in step.kernel for step in network.profile(**feeds[-1]))


def test_the_branch_that_is_not_taken_does_not_run():
    text = """(float[n] x, int64[1] at, bool asks) => (float[m] y) {
        y = If(asks) <then_branch = t () => (float[1] p) { p = Gather(x, at) },
                      else_branch = e () => (float[n] q) { q = Neg(x) }>
    }"""
    network = compiled(parsed(text))
    assert network([1, 2], [7], np.False_).tolist() == [-1, -2]
    with pytest.raises(IndexError, match="from -2 to 1"):
        network([1, 2], [7], np.True_)


def test_a_sequence_that_a_loop_fills(rng):
    text = """(float[n, 3] x, int64 count) => (float[m, 3] y, int64 length) {
        rows = SplitToSequence(x)  none = SequenceEmpty()
        made = Loop(count, "", none) <body = b (int64 i, bool go, seq(float[1, 3]) s) => (bool on, seq(float[1, 3]) t) {
            on = Identity(go)  row = SequenceAt(rows, i)  twice = Add(row, row)  t = SequenceInsert(s, twice)
        }>
        y = ConcatFromSequence <axis = 0> (made)  length = SequenceLength(made)
    }"""
    assert_as_onnx_runtime(parsed(text), *[{"x": normal(rng, 5, 3), "count": np.array(n)} for n in (1, 4)])


def test_a_scan_backwards_along_another_axis(rng):
    text = """(float[4] h, float[4, n] x) => (float[4] last, float[4, n] y) {
        last, y = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],
            body = b (float[4] a, float[4] e) => (float[4] s, float[4] t) { s = Add(a, e)  t = Mul(s, e) }> (h, x)
    }"""
    assert_as_onnx_runtime(parsed(text), *[{"h": normal(rng, 4), "x": normal(rng, 4, n)} for n in (1, 6)])


def test_an_endless_loop_meets_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "LOOP_STEPS", 100)
    with pytest.raises(ValueError, match="limit of 100 steps"):
        compiled(parsed(ENDLESS))([1.0])


def test_an_endless_loop_can_be_interrupted(tmp_path):
    onnx.save(parsed(ENDLESS), tmp_path / "model.onnx")
    mk.compile_network(tmp_path / "model.onnx", tmp_path / "model.net")
    code = """
        import signal
        network = mk.Network(sys.argv[1])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            network([1.0])
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_code(code, tmp_path / "model.net") == "stopped\n"


def test_a_seed_makes_the_calls_repeat(tmp_path):
    text = """(float[n] x) => (float[n] a, float[n] b, float[n] c) {
        a = RandomNormalLike <mean = 3.0, scale = 2.0> (x)  b = RandomUniformLike <low = -1.0> (x)  c = Bernoulli(x)
    }"""
    onnx.save(parsed(text), tmp_path / "model.onnx")
    mk.compile_network(tmp_path / "model.onnx", path := tmp_path / "model.net")

    def calls(seed):
        network = mk.Network(path, seed=seed)
        return np.array([network(np.full(20_000, 0.25, "f4")) for _ in range(2)])

    first, second = seeded = calls(5)
    assert np.array_equal(seeded, calls(5))
    assert not any(map(np.array_equal, (first, seeded, calls(None)), (second, calls(6), calls(None))))
    np.testing.assert_allclose([first.mean(1), first.std(1)], [[3, 0, 0.25], [2, 0.577, 0.433]], atol=0.05)


def test_the_phase_of_a_steady_signal_is_a_number():
    text = """(float[1, n, 1] x) => (float[1, f, 11, 1] y) {
        z = STFT(x, step, window)  re, im = Split <axis = 3, num_outputs = 2> (z)  q = Div(im, re)  y = Atan(q)
    }"""
    network = compiled(parsed(text, step=5, window=np.hanning(21)[:20].astype("f4")))
    assert not any(np.isnan(network(np.full((1, 30, 1), level, "f4"))).any() for level in np.linspace(0.01, 1, 200))
