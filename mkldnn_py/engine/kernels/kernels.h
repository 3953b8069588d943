// The kernels of one instruction set. Each computes a stated part of a result, with no threads and no allocation.
//
// Weights lie in panels of 16 outputs, each (taps, inputs, 16), on every CPU. Narrow layers multiply u8 by s8 with
// exact sums, or bfloat16 by bfloat16. There four bytes of neighbouring inputs make a word, and counted in words the
// source and the panels lie just as floats do.
#pragma once

#include "blocked.h"
#include "epilogue.h"
#include "geometry.h"

namespace engine {

constexpr int kPanel = 16;
constexpr int kMostTileRows = 6;
constexpr int kMostTileColumns = 4 * kPanel;

// How the weights of a layer of floats are stored.
enum class Storage { kFloat, kBfloat, kHalf };

// A part of a matrix product whose sums stay in registers.
struct Tile {
    int rows, columns;
    // The left matrix comes in segments of `depth` elements, with kMostTileRows pointers for each.
    const float *const *left;
    int64_t left_offset = 0, segments = 1, depth;
    const float *panels;
    int64_t panel_stride;
    float *result;
    int64_t result_stride;
    const float *start = nullptr;  // what the sums start from, if not 0
    int64_t start_stride = 0;
    FloatEpilogue epilogue = {};
    // The weights that come next are fetched meanwhile, so many bytes for each step of the depth.
    uintptr_t ahead = 0, ahead_step = 0;
    float *widened = nullptr;  // where to leave weights of 16 bits as floats, in panels of just this depth
};

// The sums of a block, before its epilogue.
struct Sums {
    float *start;
    int64_t stride;
    bool are_integers;
};

constexpr int kFlatSpare = 64;
constexpr int kDepthwiseRun = 28;  // positions that are made at a time

// Some channels of one line of a depthwise convolution. The `weights` are their panels, of 16 channels each.
struct DepthwiseLine {
    const Geometry &geometry;
    const void *source;
    const float *weights, *bias;
    int64_t line;
    Range channels;
    // For bytes: their zero point, room for the sums of a run, and the kernel that takes those further.
    float zero;
    float *sums;
    void (*finish)(const Output &, Sums, const Block &);
};

// Where a square of Winograd's method lies in the result.
struct Patch {
    int64_t sample, y, x;

    // Returns the channels at a row and a column of its input, or `outside`.
    const float *pixel(const Geometry &geometry, const float *source, int64_t row, int64_t column,
                       const float *outside) const {
        const Position at{sample, 0, geometry.height.origin(y) + row, geometry.width.origin(x) + column};
        if (!is_within(at.y, geometry.height.size) || !is_within(at.x, geometry.width.size)) return outside;
        return source + geometry.source_grid().index_of(at) * geometry.source_stride;
    }
};

// In all three, `stride` is between two points of the transform.
struct WinogradKernels {
    // Returns whether the patch bears the transform's rounding.
    bool (*transform)(const Geometry &, const float *source, const Patch &, float *points, int64_t stride);
    void (*restore)(const Geometry &, const Output &, const float *bias, const Patch &, Range columns,
                    const float *points, int64_t stride);
    // Makes one panel of (3, 3, inputs, 16) filters from the transformed ones.
    void (*restore_filters)(const float *points, int64_t stride, int64_t inputs, float *filters);
};

enum class Statistic { kSum, kMean, kMeanSquare, kMax, kMin };

// The `columns` of a matrix whose `length` rows lie `stride` apart.
struct Columns {
    const float *start;
    int64_t length, stride, columns;
};

// New positions along an axis, each a weighted sum of `taps` old ones. Each position has `inner` floats.
struct Sampling {
    const int64_t *positions;
    const float *weights;
    int64_t taps, inner;
};

struct Matrix {
    const float *start;
    int64_t row_stride, column_stride;
};

// Keys or values.
struct RowsInPlace {
    const float *start;
    int64_t stride, count, length;
};

// The first `pairs` pairs of a row are turned. A pair is two neighbours, or lies `pairs` apart.
struct Rotation {
    int64_t length, pairs;
    bool is_interleaved;
    bool shares_angles;  // else the second elements of the pairs have their own, after those of the first
};

struct AttentionOptions {
    float scale;
    float cap;           // unless it is 0, scores are squeezed by tanh to within this
    bool mask_replaces;  // a score, unless it is 0 there; else it is added
    bool zeroes_masked_rows, zeroes_nan_rows;
};

struct Extremes {
    float least, most, nan_unless_finite;
};

// Element (r, c) goes from source + row_offsets[r] + c * itemsize to target + column_offsets[c] + r * itemsize.
// There are at least 8 rows and 8 columns.
struct Transposition {
    int rows, columns;
    const int64_t *row_offsets, *column_offsets;
    int64_t next_matrix;  // how far on in the source it probably lies
};

using Transpose = void (*)(const Transposition &, const char *source, char *target);

struct AmxKernels;

struct Kernels {
    int lanes, tile_rows, tile_columns;
    bool has_vnni, has_bfloat;
    const AmxKernels *amx;  // or null

    void (*multiply)(const Tile &);
    // Makes so many full tiles, one below the other, at less cost for each. They start from one row, have whole
    // vectors, and have neither a scale nor a shift.
    void (*multiply_many)(const Tile &, int64_t count);
    // The same as `multiply`, where `panels` hold 16 bits each.
    void (*multiply_widening)(const Tile &, Storage);
    // How many columns that takes for so many rows. One row takes more, or else its few sums would wait for each other.
    int columns_for(int64_t rows) const { return rows == 1 ? kMostTileColumns : tile_columns; }
    // These fill whole panels of their result, and have no epilogue. `flags` come from `summarize_panel`.
    void (*multiply_bytes)(const Tile &, const uint8_t *flags);
    void (*multiply_bfloats)(const Tile &, const uint8_t *flags);
    // Gives the sum of each output's s8 weights, and a flag for each word. That is 1 where two products could
    // overflow the 16 bits in which a CPU without VNNI adds them.
    void (*summarize_panel)(const int8_t *panel, int64_t words, int32_t *sums, uint8_t *flags);
    uint32_t (*sum_of_bytes)(const void *start, int64_t count);
    // Takes sums through the epilogue to the result. If that is narrow and there are steps, it overwrites the sums.
    void (*finish)(const Output &, Sums, const Block &);

    void (*round_row)(const float *row, int64_t length, int weight_bits, const RoundedRows &);
    void (*multiply_blocked)(const BlockedTile &);
    // Makes floats of one panel. The depth starts at a multiple of 8, and they are written up to one.
    void (*widen_blocked)(const BlockedWeights &, Range depth, float *panel);

    void (*depthwise_floats)(const DepthwiseLine &, const Output &);
    void (*depthwise_bytes)(const DepthwiseLine &, const Output &);
    void (*small_groups)(const DepthwiseLine &, const Output &);  // see operators/small_groups.h
    WinogradKernels winograd2, winograd4;
    // These add what falls on one line of a transposed convolution to its `sums`; operators/overlaps.cpp says from
    // what.
    using AddLine = void (*)(const Geometry &, const float *source, const float *weights, int64_t line, float *sums);
    AddLine add_overlaps, add_planes, add_depthwise_taps;

    // These need a dense source, and `scratch` for a padded line of it and kFlatSpare more.
    using PoolFlat = void (*)(const Geometry &, bool counts_padding, const float *source, int64_t line, float *scratch,
                              float *result);
    PoolFlat max_pool_flat, average_pool_flat;
    // One channel to one, with no stride along the line. The `sums` need kFlatSpare more too.
    void (*filter_line)(const Geometry &, const float *source, const float *panel, float bias, int64_t line,
                        float *scratch, float *sums);

    void (*max_pool)(const Geometry &, const float *source, int64_t line, float *result);
    void (*max_pool_bytes)(const Geometry &, const uint8_t *source, int64_t line, uint8_t *result);
    void (*average_pool)(const Geometry &, bool counts_padding, const float *source, int64_t line, float *result);

    void (*softmax_row)(const float *row, int64_t length, float *result);
    void (*log_softmax_row)(const float *row, int64_t length, float *result);
    void (*softmax_columns)(const Columns &, float *result);
    // Without `centres` it is RMS normalization.
    void (*normalize_row)(const float *row, int64_t length, float epsilon, bool centres, const float *scale,
                          const float *shift, float *result);
    void (*reduce_rows)(Statistic, const float *rows, int64_t count, int64_t length, float divisor, float *result);
    void (*reduce_columns)(Statistic, const Columns &, float divisor, float *result);
    void (*interpolate)(const Sampling &, const float *source, Range positions, float *result);
    // The same along each of some rows, which become `count` long.
    void (*interpolate_rows)(const Sampling &, const Columns &source, int64_t count, float *result);

    // Copies a matrix into panels, and fills the last with zeros.
    void (*pack)(const Matrix &, int64_t depth, int64_t columns, float *panels);
    // Turns a row of products, which has room for whole panels, into probabilities that lack the returned factor.
    float (*to_probabilities)(const AttentionOptions &, float *scores, int64_t length, const float *mask);
    // For each of `count` queries: its products with the keys, and the sum of the values by its row of weights.
    void (*dot_rows)(const RowsInPlace &keys, const float *const *queries, int64_t count, float *scores,
                     int64_t stride);
    void (*weigh_rows)(const RowsInPlace &values, const Matrix &weights, int64_t count, float *sums, int64_t stride);
    void (*rotate_row)(const Rotation &, const float *row, const float *cosines, const float *sines, float *result);
    void (*scale_row)(float *row, int64_t length, float factor);

    // For a name with NumPy's type codes, the result's first, such as "add f4 f4 f4". Returns null if there is none.
    Loop (*find_loop)(const char *signature);
    Extremes (*find_extremes)(const float *values, int64_t count);

    Transpose transpose_bytes, transpose_halves, transpose_floats;
    // Writes past the caches. Each column must fill whole cache lines of the target.
    Transpose stream_floats;
    // Makes what this thread has streamed visible to the others.
    void (*finish_streaming)();
};

}  // namespace engine
