// Narrow layers on AMX, whose registers hold matrices of 16 by 16 words. Sixteen words of a panel are such a matrix.
#pragma once

#include "kernels.h"

namespace engine {

constexpr int64_t kAmxSide = 16;
constexpr int64_t kAmxStrip = 2 * kAmxSide;  // rows that are multiplied together
constexpr int64_t kAmxMatrixBytes = kAmxSide * kLineBytes;

// AMX loads rows that lie a fixed pitch apart. This tells how the windows of a convolution become such rows.
struct AmxWindows {
    enum Way {
        kInPlace,  // each is one position of the source
        kShifted,  // the source is copied with its padding, and each tap reads it further on. Some rows are no result.
        kSpread,   // each is copied whole
    };

    Way way;
    Grid grid;
    int64_t rows;
    int64_t segments, depth;  // a window is so many runs of so many words
    int64_t pitch, reach;     // the bytes between rows, and how many rows further the last tap reads
};

// A block of sums that has yet to be finished.
struct AmxSums {
    float *start;
    Block block;
};

// What one thread works with. The vector units finish one strip while the matrix unit is busy with the next.
struct AmxWork {
    const Geometry &geometry;
    const AmxWindows &windows;
    const Kernels &kernels;
    const Output &output;
    bool is_bfloat;
    const int64_t *shifts;  // of each segment, in bytes
    char *last_words;       // room for a matrix of each panel
    float *sums, *other_sums;
    AmxSums unfinished;

    // Of the present block:
    const char *rows;
    const char *panels;
    const uint32_t *start;       // of each column's sum
    const int8_t *weight_zeros;  // or null; each is taken off as many times as the row's total says
    const uint32_t *totals;
};

struct AmxKernels {
    void (*begin)();
    // Copies the windows of some rows, with the word `padding` outside the source.
    void (*gather)(const Geometry &, const AmxWindows &, const float *source, uint32_t padding, Range rows, char *to);
    void (*multiply)(AmxWork &, const Block &);
    void (*end)(AmxWork &);

    // For 8 bits, in blocks of a multiple of 64. It reads rows up to a multiple of 16.
    void (*multiply_blocked)(const BlockedTile &);
};

}  // namespace engine
