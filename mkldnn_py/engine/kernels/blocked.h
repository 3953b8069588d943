// Weights of 4 or 8 bits with a scale for each block of their depth. docs/format.md has the layout.
#pragma once

#include <cstdint>

#include "../ranges.h"

namespace engine {

// Some panels of such weights, from one of them on.
struct BlockedWeights {
    const uint8_t *values;
    const char *scales, *zeros;  // without zeros, the middle value stands for 0
    int bits, scale_bytes;
    int64_t block, blocks;

    int middle() const { return 1 << (bits - 1); }
    int64_t panel_bytes() const { return blocks * block * 2 * bits; }
    int64_t scale_panel_bytes() const { return blocks * 16 * scale_bytes; }

    BlockedWeights from_panel(int64_t panel) const {
        const int64_t skipped = panel * scale_panel_bytes();
        return {values + panel * panel_bytes(),
                scales + skipped,
                zeros ? zeros + skipped : nullptr,
                bits,
                scale_bytes,
                block,
                blocks};
    }
};

// Some rows of activations as signed bytes, with a scale for each span. A block has whole spans.
//
// Beside weights of 8 bits, two neighbours add up to no more than 128. So their products fit into the 16 bits in which
// a CPU without VNNI adds them, whatever the weights are.
struct RoundedRows {
    struct Span {
        float scale;
        int32_t offset;    // its sum, times minus the weights' middle value
        uint32_t in_half;  // the low half of that
    };

    int8_t *values;
    Span *spans;
    int64_t pitch, span, count;  // the bytes between rows; the elements of a span; the spans of a row

    RoundedRows from_row(int64_t row) const { return {values + row * pitch, spans + row * count, pitch, span, count}; }
};

// Products to be added to `sums`. Every way to make them gives the same bits, so a row's do not depend on the others.
struct BlockedTile {
    RoundedRows left;
    BlockedWeights right;
    int64_t rows, panels;
    float *sums;
    int64_t stride;
    uint8_t *unpacked;  // room for one panel with its 4 bits in bytes
};

}  // namespace engine
