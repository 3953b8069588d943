// Transposes in tiles of 8 by 8. They only move bits.
#include "vector.h"

BEGIN_KERNELS
namespace {

// Reads four columns of eight rows of floats.
ALWAYS_INLINE void four_columns(const char *source, const int64_t *rows, EightFloats (&columns)[4]) {
    EightFloats v[4];
    UNROLLED for (int k = 0; k < 4; ++k) v[k] = load_two_fours(source + rows[k], source + rows[k + 4]);
    const EightFloats a = __builtin_shufflevector(v[0], v[1], 0, 8, 1, 9, 4, 12, 5, 13);
    const EightFloats b = __builtin_shufflevector(v[2], v[3], 0, 8, 1, 9, 4, 12, 5, 13);
    const EightFloats c = __builtin_shufflevector(v[0], v[1], 2, 10, 3, 11, 6, 14, 7, 15);
    const EightFloats d = __builtin_shufflevector(v[2], v[3], 2, 10, 3, 11, 6, 14, 7, 15);
    columns[0] = __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
    columns[1] = __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    columns[2] = __builtin_shufflevector(c, d, 0, 1, 8, 9, 4, 5, 12, 13);
    columns[3] = __builtin_shufflevector(c, d, 2, 3, 10, 11, 6, 7, 14, 15);
}

ALWAYS_INLINE void tile_of_floats(const char *source, const int64_t *rows, char *target, const int64_t *columns) {
    UNROLLED for (int half = 0; half < 2; ++half) {
        EightFloats made[4];
        four_columns(source + 16 * half, rows, made);
        UNROLLED for (int k = 0; k < 4; ++k) write_vector(target + columns[4 * half + k], made[k]);
    }
}

using EightHalves = uint16_t __attribute__((vector_size(16)));
using SixteenBytes = uint8_t __attribute__((vector_size(16)));
using TwoLongs = uint64_t __attribute__((vector_size(16)));

// Interleaving vector k with vector k + 4, three times over, transposes 8 by 8.
ALWAYS_INLINE void tile_of_halves(const char *source, const int64_t *rows, char *target, const int64_t *columns) {
    EightHalves v[8], next[8];
    UNROLLED for (int k = 0; k < 8; ++k) v[k] = read_vector<EightHalves>(source + rows[k]);
    UNROLLED for (int round = 0; round < 3; ++round) {
        UNROLLED for (int k = 0; k < 4; ++k) {
            next[2 * k] = __builtin_shufflevector(v[k], v[k + 4], 0, 8, 1, 9, 2, 10, 3, 11);
            next[2 * k + 1] = __builtin_shufflevector(v[k], v[k + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
        UNROLLED for (int k = 0; k < 8; ++k) v[k] = next[k];
    }
    UNROLLED for (int k = 0; k < 8; ++k) write_vector(target + columns[k], v[k]);
}

template <int First>
ALWAYS_INLINE SixteenBytes interleaved(SixteenBytes a, SixteenBytes b) {
    return __builtin_shufflevector(a, b, First, First + 16, First + 1, First + 17, First + 2, First + 18, First + 3,
                                   First + 19, First + 4, First + 20, First + 5, First + 21, First + 6, First + 22,
                                   First + 7, First + 23);
}

ALWAYS_INLINE void tile_of_bytes(const char *source, const int64_t *rows, char *target, const int64_t *columns) {
    const auto row = [&](int k) INLINED { return SixteenBytes(TwoLongs{read_vector<uint64_t>(source + rows[k])}); };
    SixteenBytes v[4], next[4];
    UNROLLED for (int k = 0; k < 4; ++k) v[k] = interleaved<0>(row(k), row(k + 4));
    UNROLLED for (int round = 0; round < 2; ++round) {
        UNROLLED for (int k = 0; k < 2; ++k) {
            next[2 * k] = interleaved<0>(v[k], v[k + 2]);
            next[2 * k + 1] = interleaved<8>(v[k], v[k + 2]);
        }
        UNROLLED for (int k = 0; k < 4; ++k) v[k] = next[k];
    }
    UNROLLED for (int k = 0; k < 8; ++k) write_vector(target + columns[k], TwoLongs(v[k / 2])[k % 2]);
}

// The last tile of each side overlaps the one before it, so that there are no partial ones.
template <int Size, auto TransposeTile>
void transpose(const Transposition &given, const char *source, char *target) {
    constexpr int kLine = kLineBytes / Size;  // finish with these columns before other rows evict them
    const Transposition matrix = given;
    assert(matrix.rows >= 8 && matrix.columns >= 8);
    for (int first = 0; first < matrix.columns; first += kLine) {
        for (int r = 0; r < matrix.rows; r += 8) {
            const int row = std::min(r, matrix.rows - 8);
            const int64_t *rows = matrix.row_offsets + row;
            // The hardware follows few streams, and none across a page.
            UNROLLED for (int k = 0; k < 8; ++k) __builtin_prefetch(source + rows[k] + first * Size + 256);
            for (int c = first; c < std::min(first + kLine, matrix.columns); c += 8) {
                const int column = std::min(c, matrix.columns - 8);
                TransposeTile(source + column * Size, rows, target + row * Size, matrix.column_offsets + column);
            }
        }
    }
}

// Writes whole cache lines straight to memory, which saves reading them first.
void stream_floats(const Transposition &given, const char *source, char *target) {
    const Transposition matrix = given;
    assert(matrix.rows % 16 == 0);
    for (int row = 0; row < matrix.rows; row += 16) {
        const int64_t *rows = matrix.row_offsets + row;
        for (int c = 0; c < matrix.columns; c += 4) {
            const char *next = source + matrix.next_matrix + 4 * c;
            UNROLLED for (int k = 0; k < 4; ++k) __builtin_prefetch(next + rows[c % 16 + k], 0, 2);
            const int column = std::min(c, matrix.columns - 4);
            EightFloats halves[2][4];
            UNROLLED for (int half = 0; half < 2; ++half)
                four_columns(source + 4 * column, rows + 8 * half, halves[half]);
            UNROLLED for (int k = 0; k < 4; ++k) {
                float *line = reinterpret_cast<float *>(target + matrix.column_offsets[column + k]) + row;
                store_past_caches(line, halves[0][k]);
                store_past_caches(line + 8, halves[1][k]);
            }
        }
    }
}

void finish_streaming() { fence_stores(); }

}  // namespace

void add_transposes(Kernels &kernels) {
    kernels.transpose_bytes = transpose<1, tile_of_bytes>;
    kernels.transpose_halves = transpose<2, tile_of_halves>;
    kernels.transpose_floats = transpose<4, tile_of_floats>;
    kernels.stream_floats = stream_floats;
    kernels.finish_streaming = finish_streaming;
}

END_KERNELS
