#include "transpose.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>

namespace transpose {
namespace {

#define AVX2 __attribute__((target("avx2")))
#define EACH(k, count) _Pragma("GCC unroll 8") for (int k = 0; k < count; ++k)

template <int Size>
AVX2 inline void tile(const char *src, const int64_t *rows, char *dst, const int64_t *columns);

// Reads four columns of eight rows, with rows k and k + 4 in the two lanes.
AVX2 inline void four_columns(const char *src, const int64_t *rows, __m256 (&out)[4]) {
    __m256 v[4];
    EACH(k, 4) v[k] = _mm256_loadu2_m128(reinterpret_cast<const float *>(src + rows[k + 4]),
                                         reinterpret_cast<const float *>(src + rows[k]));
    const __m256 a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpacklo_ps(v[2], v[3]);
    const __m256 c = _mm256_unpackhi_ps(v[0], v[1]), d = _mm256_unpackhi_ps(v[2], v[3]);
    out[0] = _mm256_shuffle_ps(a, b, 0x44), out[1] = _mm256_shuffle_ps(a, b, 0xee);
    out[2] = _mm256_shuffle_ps(c, d, 0x44), out[3] = _mm256_shuffle_ps(c, d, 0xee);
}

template <>
AVX2 inline void tile<4>(const char *src, const int64_t *rows, char *dst, const int64_t *columns) {
    EACH(half, 2) {
        __m256 out[4];
        four_columns(src + 16 * half, rows, out);
        EACH(k, 4) _mm256_storeu_ps(reinterpret_cast<float *>(dst + columns[4 * half + k]), out[k]);
    }
}

// Interleaving vector k with vector k + 4, three times over, transposes 8 by 8.
template <>
AVX2 inline void tile<2>(const char *src, const int64_t *rows, char *dst, const int64_t *columns) {
    __m128i v[8], next[8];
    EACH(k, 8) v[k] = _mm_loadu_si128(reinterpret_cast<const __m128i *>(src + rows[k]));
    EACH(round, 3) {
        EACH(k, 4) {
            next[2 * k] = _mm_unpacklo_epi16(v[k], v[k + 4]);
            next[2 * k + 1] = _mm_unpackhi_epi16(v[k], v[k + 4]);
        }
        EACH(k, 8) v[k] = next[k];
    }
    EACH(k, 8) _mm_storeu_si128(reinterpret_cast<__m128i *>(dst + columns[k]), v[k]);
}

template <>
AVX2 inline void tile<1>(const char *src, const int64_t *rows, char *dst, const int64_t *columns) {
    __m128i v[4], next[4];
    EACH(k, 4) v[k] = _mm_unpacklo_epi8(_mm_loadu_si64(src + rows[k]), _mm_loadu_si64(src + rows[k + 4]));
    EACH(round, 2) {
        EACH(k, 2) {
            next[2 * k] = _mm_unpacklo_epi8(v[k], v[k + 2]);
            next[2 * k + 1] = _mm_unpackhi_epi8(v[k], v[k + 2]);
        }
        EACH(k, 4) v[k] = next[k];
    }
    EACH(k, 4) {
        _mm_storeu_si64(dst + columns[2 * k], v[k]);
        _mm_storeu_si64(dst + columns[2 * k + 1], _mm_unpackhi_epi64(v[k], v[k]));
    }
}

// The last tile of each side overlaps the one before it, so that there are no partial ones.
template <int Size>
AVX2 void all_tiles(const Tables &tables, const char *src, char *dst) {
    constexpr int kLine = 64 / Size;  // the columns in a cache line: finish with it before other rows evict it
    const int rows = tables.rows, columns = tables.columns;
    for (int first = 0; first < columns; first += kLine)
        for (int r = 0; r < rows; r += 8) {
            // The hardware follows few streams, and none across a page.
            EACH(k, 8) __builtin_prefetch(src + tables.row_offsets[std::min(r, rows - 8) + k] + first * Size + 256);
            for (int c = first; c < std::min(first + kLine, columns); c += 8) {
                const int row = std::min(r, rows - 8), column = std::min(c, columns - 8);
                tile<Size>(src + column * Size, tables.row_offsets + row, dst + row * Size,
                           tables.column_offsets + column);
            }
        }
}

// Writes whole cache lines, of 16 floats, straight to memory. That saves reading them first.
AVX2 void stream_floats(const Tables &tables, const char *src, char *dst) {
    for (int row = 0; row < tables.rows; row += 16) {
        const int64_t *rows = tables.row_offsets + row;
        for (int c = 0; c < tables.columns; c += 4) {
            EACH(k, 4) __builtin_prefetch(src + tables.next_matrix + rows[c % 16 + k] + 4 * c, 0, 2);
            const int column = std::min(c, tables.columns - 4);
            __m256 halves[2][4];
            EACH(half, 2) four_columns(src + 4 * column, rows + 8 * half, halves[half]);
            EACH(k, 4) {
                float *line = reinterpret_cast<float *>(dst + tables.column_offsets[column + k]) + row;
                EACH(half, 2) _mm256_stream_ps(line + 8 * half, halves[half][k]);
            }
        }
    }
}

}  // namespace

Kernel streaming_kernel() noexcept { return __builtin_cpu_supports("avx2") ? stream_floats : nullptr; }

void finish_streaming() noexcept { _mm_sfence(); }

Kernel kernel_for(int itemsize) noexcept {
    if (!__builtin_cpu_supports("avx2")) return nullptr;
    return itemsize == 4 ? all_tiles<4> : itemsize == 2 ? all_tiles<2> : all_tiles<1>;
}

}  // namespace transpose
#else
transpose::Kernel transpose::streaming_kernel() noexcept { return nullptr; }
void transpose::finish_streaming() noexcept {}
transpose::Kernel transpose::kernel_for(int) noexcept { return nullptr; }
#endif
