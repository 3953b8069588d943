// Vectorised transposes of a matrix whose rows and columns are found through tables. They only move bits.
#pragma once

#include <cstdint>

namespace transpose {

constexpr int kMaxRows = 64, kMaxColumns = 1152;

// Element (r, c) goes from src + row_offsets[r] + c * itemsize to dst + column_offsets[c] + r * itemsize.
// There are at least 8 rows and 8 columns.
struct Tables {
    int rows, columns;
    int64_t next_matrix;  // how far on in the source it probably lies
    int64_t row_offsets[kMaxRows], column_offsets[kMaxColumns];
};

using Kernel = void (*)(const Tables &tables, const char *src, char *dst);

// Returns this CPU's kernel for elements of 1, 2 or 4 bytes, or nullptr.
Kernel kernel_for(int itemsize) noexcept;

// The same for floats, past the caches. Each column must fill whole cache lines of the destination.
Kernel streaming_kernel() noexcept;
// Makes what this thread has streamed visible to the others.
void finish_streaming() noexcept;

}  // namespace transpose
