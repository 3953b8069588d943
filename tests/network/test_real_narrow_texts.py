"""Text models keep their rankings in 8 bits, without samples."""

import pydoc_data.topics

import numpy as np
import pytest

import mkldnn_py as mk

pytestmark = [pytest.mark.large, pytest.mark.filterwarnings("ignore")]
PARAGRAPHS = [" ".join(part.split()) for topic in pydoc_data.topics.topics.values() for part in topic.split("\n\n")]
PASSAGES = list(dict.fromkeys(p for p in PARAGRAPHS if 80 < len(p) < 260 and p[0].isupper() and p.endswith(".")))[:200]
SUBJECTS = """catch an exception, delete a variable, loop over a sequence, define a class, call a function,
compare values, raise to a power, slice a list, format a string, import a module, set an attribute, debug a program,
use a context manager, assert a condition, declare a global name, shift bits, write a lambda, leave a loop early,
hash an object, return a value"""
QUERIES = [f"How do I {subject.strip()}?" for subject in SUBJECTS.split(",")]


def networks_of(name, kind, folder):
    """Return the tokenizer, and the model in each type."""
    import transformers

    from mkldnn_py.torch import export

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(PASSAGES[:2], padding=True, return_tensors="pt")
    sizes = {key: {0: "batch", 1: "tokens"} for key in batch}
    export(getattr(transformers, kind).from_pretrained(name).eval(), batch, folder / "f32", dynamic_shapes=sizes)
    for dtype in ("s8", "s4"):
        mk.compile_network(folder / "f32", folder / dtype, dtype=dtype)
    return tokenizer, {dtype: mk.Network(folder / dtype) for dtype in ("f32", "s8", "s4")}


def agreement(name, vectors, hits):
    """Print the figures of each type, and return those of s8."""
    found = {}
    for dtype in ("s8", "s4"):
        ours, exact = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (vectors[dtype], vectors["f32"]))
        found[dtype] = (ours * exact).sum(1).min(), (hits[dtype].argmax(1) == hits["f32"].argmax(1)).sum()
    print(name, found)
    return found["s8"]


@pytest.mark.parametrize("name", ["sentence-transformers/all-mpnet-base-v2", "intfloat/e5-small-v2"])
def test_embeddings(tmp_path, name):
    tokenizer, networks = networks_of(name, "AutoModel", tmp_path)
    batch, vectors, hits = tokenizer(QUERIES + PASSAGES, padding=True, return_tensors="np"), {}, {}
    for dtype, network in networks.items():
        sums = (network(**batch)[0] * batch["attention_mask"][..., None]).sum(1)
        vectors[dtype] = units = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        hits[dtype] = units[: len(QUERIES)] @ units[len(QUERIES) :].T
    cosine, same = agreement(name, vectors, hits)
    assert cosine > 0.99 and same >= 19


def test_a_reranker(tmp_path):
    tokenizer, networks = networks_of(
        name := "cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification", tmp_path
    )
    batches = [tokenizer([query] * 100, PASSAGES[::2], padding=True, return_tensors="np") for query in QUERIES]
    scores = {dtype: np.array([network(**batch)[:, 0] for batch in batches]) for dtype, network in networks.items()}
    cosine, same = agreement(name, scores, scores)
    assert cosine > 0.99 and same >= 19
