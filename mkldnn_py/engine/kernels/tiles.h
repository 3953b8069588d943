// What the tiles of floats and of narrow numbers share.
#pragma once

#include "vector.h"

#define EACH_SUM UNROLLED for (int row = 0; row < Rows; ++row) UNROLLED for (int v = 0; v < Vectors; ++v)

BEGIN_KERNELS

// Calls step(left, k, right) for each element of a tile's depth, with the pointers of its rows and a function that
// loads each vector of weights.
template <int Rows, int Vectors, class Step>
ALWAYS_INLINE void along_depth(const Tile &tile, Step step) {
    assert(tile.rows == Rows && tile.depth > 0);
    const float *panels = tile.panels;
    const int64_t panel_stride = tile.panel_stride;
    const int64_t end = tile.left_offset + tile.depth;
    const uintptr_t ahead_step = tile.ahead_step;
    uintptr_t ahead = tile.ahead ? tile.ahead : reinterpret_cast<uintptr_t>(panels);
    for (int64_t segment = 0; segment < tile.segments; ++segment) {
        const float *left[Rows];
        UNROLLED for (int row = 0; row < Rows; ++row) left[row] = tile.left[segment * kMostTileRows + row];
        int64_t k = tile.left_offset;
        do {
            if constexpr (kTileColumns > kPanel) {  // several panels of some depth outgrow the first cache
                UNROLLED for (int v = 0; v < Vectors; ++v) __builtin_prefetch(panels + v * panel_stride + 8 * kPanel);
            }
            step(left, k, [&](int v) INLINED {
                return load(panels + v / kVectorsPerPanel * panel_stride + v % kVectorsPerPanel * kLanes);
            });
            __builtin_prefetch(reinterpret_cast<const void *>(ahead), 0, 2);
            panels += kPanel;
            ahead += ahead_step;
        } while (++k != end);
    }
}

END_KERNELS
