"""One program serves many sizes."""

import json

import numpy as np
import onnx
import pytest
from building import Model, assert_near, compiled, parsed
from free_models import CHANNELS, FreeModel
from hypothesis import given, note
from onnx.reference import ReferenceEvaluator
from support import ROOT, normal, not_sanitized, run_code, scaled_examples, seeds, split_safetensors

import mkldnn_py as mk
from mkldnn_py.compiler import listing, tracing


def saved(folder, model):
    onnx.save(model, folder / "model.onnx")
    mk.compile_network(folder / "model.onnx", folder / "model.net")
    return folder / "model.net"


def programs(network):
    return network._programs.made


@scaled_examples(0.2)
@given(seeds)
def test_a_random_model_has_a_program_for_each_case_and_none_for_each_shape(rng):
    model = FreeModel(rng)
    outputs = model.grow(int(rng.integers(2, 8)))
    note(f"{outputs} {[(node.op_type, *node.input) for node in model.nodes]}")
    network, reference = compiled(proto := model.proto(*outputs)), ReferenceEvaluator(proto)
    shapes = [(1, 1, 1), (3, 3, 3), (0, 4, 5), (2, 0, 3), (1, 9, 1), *rng.integers(1, (4, 10, 10), (8, 3)).tolist()]
    cases = {(False, ())}  # whether the second input is repeated, and which values are empty
    for index in rng.permutation(len(shapes)):
        batch, height, width = shapes[index]
        rows = model.pick(height, height, 1)
        feed = {"x0": normal(rng, batch, CHANNELS, height, width), "x1": normal(rng, rows, 1)}
        try:
            with np.errstate(all="ignore"):
                values = reference.run(None, feed, intermediate=True)
        except Exception:  # it refuses many empty values
            continue
        empty = tuple((name, *np.equal(x.shape, 0)) for name, x in values.items() if name and not x.size)
        cases.add((rows != height, empty))
        try:
            results = network.run(None, feed)
        except mk.Error:
            assert empty  # which has no window to slide, and no size to find
            continue
        for name, y in zip(outputs, results, strict=True):
            assert_near(y, values[name], 2e-4)
    assert 1 <= programs(network) <= len(cases)


DECODER = """
    (float[b, t, 8] x, float[b, 2, past, 4] keys, float[b, 2, past, 4] values, bool[b, 1, 1, total] mask)
    => (float[b, t, 8] y, float[b, 2, all, 4] keys2, float[b, 2, all, 4] values2) {
        y, keys2, values2 = Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(x, x, x, mask, keys, values)
    }"""


def test_a_file_holds_the_program_for_sizes_that_depend_on_each_other(tmp_path, rng, monkeypatch):
    network = mk.Network(saved(tmp_path, model := parsed(DECODER, 23)))
    monkeypatch.setattr(tracing, "listing_for", None)
    for batch, tokens, past in [(1, 1, 1), (2, 5, 3), (1, 1, 70), (3, 70, 2)]:
        cache = normal(rng, 2, batch, 2, past, 4)
        mask = np.ones((batch, 1, 1, past + tokens), bool)
        feed = {"x": normal(rng, batch, tokens, 8), "keys": cache[0], "values": cache[1], "mask": mask}
        whole = {**feed, "mask": np.broadcast_to(mask, (batch, 1, tokens, past + tokens))}
        for y, expected in zip(network(**feed), ReferenceEvaluator(model).run(None, whole), strict=True):
            assert_near(y, expected)
    assert [step.kernel for step in network.explain(**feed) if step.in_numpy] == []


def test_a_stored_program_runs_without_the_compiler(tmp_path):
    path = saved(tmp_path, parsed("(float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=np.eye(2, dtype="f4")))
    code = """
        network = mk.Network(sys.argv[1])
        assert all(network(np.ones((rows, 2), "f4")).sum() == 2 * rows for rows in range(1, 50))
        print(network.explain(np.ones((3, 2), "f4"))[0].shape, "mkldnn_py.ir.ops" in sys.modules)
    """
    assert run_code(code, path) == "(3, 2) False\n"


def test_the_program_of_another_release_is_made_again(tmp_path, monkeypatch):
    path = saved(tmp_path, parsed("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    assert "program" in json.loads(split_safetensors(path)[0]["__metadata__"]["mkldnn_py"])["requires"]
    made, usual = [], tracing.usual_listing
    monkeypatch.setattr(listing, "VERSION", "99")
    monkeypatch.setattr(tracing, "usual_listing", lambda blueprint: made.append(1) or usual(blueprint))
    assert (mk.Network(path)([1, 2]).tolist(), made) == ([-1, -2], [1])


def test_a_file_without_a_program_gets_one_for_all_sizes():
    network = mk.Network(ROOT / "tests/golden/networks1/dynamic.net")
    assert programs(network) == 1
    for size in range(16, 40):
        network(*[np.ones([n if isinstance(n, int) else size for n in x.shape], x.dtype) for x in network.inputs])
    assert programs(network) == 1


def test_the_values_of_a_setting_are_sizes_too():
    network = compiled(parsed("(float[n] x, int64[1] end) => (float[m] y) { y = Slice(x, zero, end) }", zero=[0]))
    x = np.arange(9, dtype="f4")
    for end in [*range(1, 20), -2, -3, 0, 2**63 - 1, -(2**63)]:
        assert network(x, [end]).tolist() == x[:end].tolist()
    assert programs(network) == 5


def test_a_branch_is_a_case_and_the_other_branch_sets_no_condition():
    text = """(float[n] x) => (float[m] y) {
        size = Size(x)
        is_short = Less(size, five)
        y = If(is_short) <then_branch = a() => (float[m] z) { z = Neg(x) }, else_branch = b() => (float[m] z) {
            pairs = Reshape(x, halves)
            z = ReduceSum<keepdims = 0>(pairs, last)
        }>
    }"""
    network = compiled(parsed(text, five=5, halves=[-1, 2], last=[1]))
    for size in (1, 6, 2, 8, 3, 4, 20):
        assert network(np.ones(size, "f4")).tolist() == ([-1] * size if size < 5 else [2] * (size // 2))
    assert programs(network) == 2
    with pytest.raises(mk.Error, match=r"'x' of shape \[7\].*Reshape.*7 elements"):
        network(np.ones(7, "f4"))


def test_sizes_that_cannot_be_followed_get_a_program_each_and_only_so_many_are_kept():
    text = """(float[n] x) => (float[m] y) {
        size = Size(x)
        counted = Range(zero, size, one)
        total = ReduceSum(counted)
        y = Expand(half, total)
    }"""
    network = compiled(parsed(text, zero=0, one=1, half=np.float32(0.5)))
    for size in range(2, 80):
        assert network(np.ones(size, "f4")).shape == (size * (size - 1) // 2,)
    assert len(network._programs.cases) == 64


@pytest.mark.parametrize(("power", "error"), [(2, MemoryError), (3, ValueError), (4, ValueError)])
def test_sizes_that_overflow_are_refused(power, error):
    m = Model()
    x = m.input(np.ones(2, "f4"), ["n"])
    network = compiled(m.proto(m.Neg(m.Expand(1.0, m.Concat(*[m.Shape(x)] * power, axis=0)))))
    with pytest.raises(error, match=r"limit|would need") as raised:
        network(np.ones(2**21, "f4"))
    assert isinstance(raised.value, mk.Error)
    assert network(np.ones(3, "f4")).sum() == -(3**power)


@pytest.mark.parametrize(("left", "right", "is_causal"), [(-1, -1, 1), (3, -1, 1), (0, 0, 0), (20, 40, 0), (-1, 2, 0)])
def test_a_band_of_attention_needs_no_mask(rng, left, right, is_causal):
    window = f"is_causal = {is_causal}, left_window_size = {left}, right_window_size = {right}"
    text = f"(float[1, 2, q, 8] a, float[1, 2, k, 8] b) => (float[1, 2, q, 8] y) {{ y = Attention<{window}>(a, b, b) }}"
    network = compiled(parsed(text, 25))
    for queries, keys in [(1, 1), (100, 100), (70, 33), (5, 90)]:
        a, b = normal(rng, 1, 2, queries, 8), normal(rng, 1, 2, keys, 8)
        ahead = np.arange(keys) - np.arange(queries)[:, None]
        is_seen = (ahead <= (0 if is_causal else right % 999)) & (ahead >= -(left % 999))
        shares = np.exp(a @ b.mT / 8**0.5) * is_seen
        assert_near(network(a, b), np.float32(shares / np.maximum(shares.sum(-1, keepdims=True), 1e-30) @ b))
    assert ([step.kernel for step in network.explain(a, b)], programs(network)) == (["attention"], 1)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo("f4").min])
@pytest.mark.parametrize("comparison", ["LessOrEqual", "Less", "GreaterOrEqual", "Greater", "Trilu"])
def test_a_causal_mask_that_is_written_out_is_never_built(rng, comparison, hidden):
    m = Model()
    queries, keys = m.input(normal(rng, 2, 3, 8), ["b", "q", 8]), m.input(normal(rng, 2, 5, 8), ["b", "k", 8])
    padding = m.input(np.ones((2, 1, 5), bool), ["b", 1, "k"])
    count, total = (m.Gather(m.Shape(x), 1) for x in (queries, keys))
    rows, columns = m.Unsqueeze(m.Add(m.Range(0, count, 1), m.Sub(total, count)), [1]), m.Range(0, total, 1)
    scores = m.MatMul(queries, m.Transpose(keys, perm=[0, 2, 1]))
    if comparison == "Trilu":
        causal = m.Trilu(m.Expand(True, m.Shape(scores, start=1)), m.Sub(total, count), upper=0)
    else:
        bound = rows if "Equal" in comparison else m.Add(rows, 1)
        causal = m.node(comparison, *(columns, bound)[:: 1 if "Less" in comparison else -1])
    in_window = m.Greater(columns, m.Sub(rows, 40))
    mask = m.Where(m.Expand(m.And(m.And(causal, in_window), padding), m.Shape(scores)), 0.0, np.float32(hidden))
    network = compiled(model := m.proto(m.MatMul(m.Softmax(m.Add(scores, mask), axis=-1), keys)))
    for count, total in [(1, 1), (1, 70), (60, 60), (33, 90), (5, 3)]:
        is_token = np.arange(total) >= np.reshape([0, total // 2], (2, 1, 1))  # the second is padded on the left
        feed = {"x0": normal(rng, 2, count, 8), "x1": normal(rng, 2, total, 8), "x2": is_token}
        with np.errstate(invalid="ignore"):
            assert_near(network(**feed), ReferenceEvaluator(model).run(None, feed)[0])
        if 1 < count <= total:
            assert (count, total) not in [step.shape[-2:] for step in network.explain(**feed)]


@not_sanitized
@pytest.mark.parametrize("afterwards", ["for _ in range(400): network(small)", "time.sleep(3)"])
def test_the_pages_of_a_huge_call_go_back(tmp_path, afterwards):
    text = "(float[1, 3, h, w] x) => (float[1, 32, 1, 1] y) { c = Conv(x, k) y = GlobalMaxPool(c) }"
    code = f"""
        import time
        network, resident = mk.Network(sys.argv[1]), lambda: int(open("/proc/self/statm").read().split()[1]) >> 8
        small, before = np.ones((1, 3, 8, 8), "f4"), resident()
        network(np.ones((1, 3, 1200, 1200), "f4"))
        {afterwards}
        print(resident() - before)
    """
    assert int(run_code(code, saved(tmp_path, parsed(text, k=np.ones((32, 3, 3, 3), "f4"))))) < 60


def test_inputs_are_not_searched_for_nan_unless_a_step_may_have_dropped_one(monkeypatch):
    network, searched = compiled(parsed("(float[n] x) => (bool[n] y) { r = Relu(x) y = Less(r, x) }")), []
    monkeypatch.setattr(mk.compiler.programs, "_has_nan", lambda x: searched.append(1) or np.isnan(x).any())
    assert (network(np.ones(9000, "f4")).any(), searched) == (False, [])
    with pytest.raises(mk.Error, match="holds NaN"):
        network(np.float32([*[1] * 8999, np.nan]))
