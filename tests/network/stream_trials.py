"""Use a stream at random, and hold each call against the network's run on the whole text."""

import numpy as np
from building import assert_near
from grouped_decoders import whole


def assert_as_whole_texts(network, rng, words, *, pads_anywhere):
    batch, last = rng.integers(1, 4), bool(rng.integers(2))
    nothing = np.zeros((batch, 0), np.int64)
    held = [(network.stream(last=last), nothing, nothing)]
    for _ in range(10):
        stream, tokens, mask = held.pop(rng.integers(len(held)))
        if rng.random() < 0.3:
            held.append((stream.copy(), tokens, mask))
        if rng.random() < 0.3 or stream.length > 280:
            stream.truncate(length := rng.integers(min(stream.length, 280) + 1))
            tokens, mask = tokens[:, :length], mask[:, :length]
        count, given = rng.choice([1, 1, 1, 2, 4, 5, 30, 260]), {}
        new, shown = rng.integers(words, size=(batch, count)), np.ones((batch, count), np.int64)
        if rng.random() < 0.5 and (pads_anywhere or not stream.length):
            ends = np.arange(count) < rng.integers(1, count + 1, (batch, 1))
            shown = (rng.random(shown.shape) < 0.7 if pads_anywhere else ends).astype(np.int64)
            given = {"attention_mask": shown if rng.integers(2) else np.concatenate([mask, shown], 1)}
        found = stream(input_ids=new, **given)
        tokens, mask = np.concatenate([tokens, new], 1), np.concatenate([mask, shown], 1)
        assert (stream.length, found.shape[1]) == (tokens.shape[1], 1 if last else count)
        for row in range(batch):
            is_new = np.arange(stream.length) >= stream.length - found.shape[1]
            if (is_shown := mask[row] == 1)[is_new].any():
                expected = network(**whole(network, tokens[None, row, is_shown]))[0][0]
                assert_near(found[row, is_shown[is_new]], expected[is_new[is_shown]], 1e-4)
        held.append((stream, tokens, mask))
