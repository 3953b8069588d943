// Moving matrices into and out of AMX's registers.
#pragma once

#include "vector.h"

BEGIN_KERNELS

// It makes all eight registers whole matrices.
struct AmxShapes {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};

template <int Register>
ALWAYS_INLINE void load_matrix(const void *from, int64_t pitch) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(Register) : "memory");
}

template <int Register>
ALWAYS_INLINE void store_matrix(void *to, int64_t pitch) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(pitch), "i"(Register) : "memory");
}

void multiply_blocked_on_amx(const BlockedTile &tile);

END_KERNELS
