// What the tiles of floats and of narrow numbers share.
#pragma once

#include "vector.h"

#define EACH_SUM UNROLLED for (int row = 0; row < Rows; ++row) UNROLLED for (int v = 0; v < Vectors; ++v)

BEGIN_KERNELS

// Calls step(left, k, right) for each element of a tile's depth, with the pointers of its rows and a function that
// loads each vector of weights.
template <int Rows, int Vectors, Storage Stored = Storage::kFloat, class Step>
ALWAYS_INLINE void along_depth(const Tile &tile, Step step) {
    assert(tile.rows == Rows && tile.depth > 0);
    using Weight = std::conditional_t<Stored == Storage::kFloat, float, uint16_t>;
    const Weight *panels = reinterpret_cast<const Weight *>(tile.panels);
    float *widened = tile.widened;
    const int64_t widened_stride = tile.segments * tile.depth * kPanel;
    const int64_t panel_stride = tile.panel_stride;
    const int64_t end = tile.left_offset + tile.depth;
    const uintptr_t ahead_step = tile.ahead_step;
    uintptr_t ahead = tile.ahead ? tile.ahead : reinterpret_cast<uintptr_t>(panels);
    for (int64_t segment = 0; segment < tile.segments; ++segment) {
        const float *left[Rows];
        UNROLLED for (int row = 0; row < Rows; ++row) left[row] = tile.left[segment * kMostTileRows + row];
        int64_t k = tile.left_offset;
        do {
            if constexpr (Stored != Storage::kFloat) {  // these come from memory
                UNROLLED for (int panel = 0; panel * kVectorsPerPanel < Vectors; ++panel) {
                    __builtin_prefetch(panels + panel * panel_stride + 32 * kPanel);
                }
            } else if constexpr (kTileColumns > kPanel) {  // several panels of some depth outgrow the first cache
                UNROLLED for (int v = 0; v < Vectors; ++v) __builtin_prefetch(panels + v * panel_stride + 8 * kPanel);
            }
            step(left, k, [&](int v) INLINED {
                const int panel = v / kVectorsPerPanel, lane = v % kVectorsPerPanel * kLanes;
                const Weight *const from = panels + panel * panel_stride + lane;
                if constexpr (Stored == Storage::kFloat) {
                    return load(from);
                } else {
                    const Vec wide = Stored == Storage::kHalf ? load_half_floats(from) : load(from, kLanes);
                    if (Rows > 1 && widened) store(widened + panel * widened_stride + lane, wide);
                    return wide;
                }
            });
            if (Stored != Storage::kFloat && Rows > 1 && widened) widened += kPanel;
            __builtin_prefetch(reinterpret_cast<const void *>(ahead), 0, 2);
            panels += kPanel;
            ahead += ahead_step;
        } while (++k != end);
    }
}

END_KERNELS
