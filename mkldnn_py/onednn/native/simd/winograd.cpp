// A 3x3 convolution by Winograd's F(Side x Side): patches of the input are transformed, multiplied by weights that were
// transformed beforehand, and transformed back. values/winograd.py has the matrices that these sums spell out.
//
// The transforms mix all of a patch, so each result gets the rounding of its largest pixel, and any NaN. A patch in
// which that could show is uneven, and is summed directly.
#include <utility>

#include "../team.h"
#include "epilogue.h"
#include "lookahead.h"

namespace panels {
namespace {

using tile::kColumns;
using tile::kPanel;
using tile::kRows;

constexpr float kA = 0.625f, kB = 1.5f;  // F(4) interpolates at 0, at these and their negatives, and at infinity
constexpr float kAA = kA * kA, kBB = kB * kB;
constexpr int64_t kBlockColumns = 4 * kPanel;
constexpr int kMostPatches = 60;  // in a run
// A patch is even if its energy, the sum of its squares, is at most so many times that of each of its 3x3 windows.
constexpr float kMostEnergyRatio = 512;

template <int Side>
ALWAYS_INLINE void transform_line(const Vec (&d)[Side + 2], Vec (&v)[Side + 2]) {
    if constexpr (Side == 2) {
        v[0] = d[2] - d[0], v[1] = d[2] + d[1], v[2] = d[2] - d[1], v[3] = d[3] - d[1];
    } else {
        const Vec even_a = d[4] - kBB * d[2], odd_a = d[3] - kBB * d[1];
        const Vec even_b = d[4] - kAA * d[2], odd_b = d[3] - kAA * d[1];
        v[0] = d[4] - (kAA + kBB) * d[2] + kAA * kBB * d[0];
        v[1] = even_a + kA * odd_a, v[2] = even_a - kA * odd_a;
        v[3] = even_b + kB * odd_b, v[4] = even_b - kB * odd_b;
        v[5] = d[5] - (kAA + kBB) * d[3] + kAA * kBB * d[1];
    }
}

template <int Side>
ALWAYS_INLINE void restore_line(const Vec (&m)[Side + 2], Vec (&y)[Side]) {
    const Vec sum_a = m[1] + m[2], difference_a = m[1] - m[2];
    if constexpr (Side == 2) {
        y[0] = m[0] + sum_a, y[1] = difference_a + m[3];
    } else {
        const Vec sum_b = m[3] + m[4], difference_b = m[3] - m[4];
        y[0] = m[0] + sum_a + sum_b;
        y[1] = kA * difference_a + kB * difference_b;
        y[2] = kAA * sum_a + kBB * sum_b;
        y[3] = m[5] + kA * kAA * difference_a + kB * kBB * difference_b;
    }
}

// Where a patch lies in the result.
struct Patch {
    int64_t sample, y, x;
};

// How the work is cut up: into runs of patches, and blocks of output channels.
struct Runs {
    int64_t across, down, patches;
    int64_t count, longest, column_blocks, block_width;
    bool columns_first;                   // whether threads share out the weights rather than the input
    int64_t pitch;                        // between the transformed channels of two patches
    int64_t input_stride, output_stride;  // between two points of the transform
    int64_t filter_floats;                // of one panel of 3x3 filters, with a row of zeros
    int64_t thread_floats;

    Runs(const Layer &layer, int side, int threads) {
        const int64_t points = (side + 2) * (side + 2);
        across = divide_up(layer.axes[2].result, side), down = divide_up(layer.axes[1].result, side);
        patches = layer.batch * down * across, pitch = round_up(layer.inputs, kPanel);
        column_blocks = divide_up(layer.outputs, kBlockColumns);
        block_width = round_up(divide_up(layer.outputs, column_blocks), kPanel);
        // Weights that fit the second cache leave room for a short run. Others are fetched for each, so it is long.
        const bool weights_stay = points * layer.inputs * layer.outputs * 4 <= 640 << 10;
        const int64_t wanted = weights_stay ? 18 : kMostPatches;
        count = divide_up(divide_up(patches, kRows), wanted / kRows);
        columns_first = count < threads && column_blocks >= threads;
        if (!columns_first) count = std::min(round_up(count, threads), divide_up(patches, kRows));
        longest = divide_up(divide_up(patches, kRows), count) * kRows;
        input_stride = (longest * pitch) | kPanel, output_stride = (longest * block_width) | kPanel;  // odd in lines
        filter_floats = 9 * layer.inputs * kPanel + pitch;
        thread_floats = points * (input_stride + output_stride) + filter_floats;
    }

    int64_t start(int64_t run) const { return std::min(run * divide_up(patches, kRows) / count * kRows, patches); }
    Patch patch(int64_t index, int side) const {
        return {index / across / down, index / across % down * side, index % across * side};
    }
};

// Returns the channels at a row and a column of a patch's input, or `outside`.
inline const float *pixel_of(const Layer &layer, const float *source, const Patch &patch, int64_t y, int64_t x,
                             const float *outside) {
    const Axis &height = layer.axes[1], &width = layer.axes[2];
    const int64_t row = patch.y - height.before + y, column = patch.x - width.before + x;
    if (row < 0 || row >= height.size || column < 0 || column >= width.size) return outside;
    return source + ((patch.sample * height.size + row) * width.size + column) * layer.source_stride;
}

inline float energy_of(const float *pixel, int64_t channels) {
    Vec sum{};
    each_vector(pixel ? channels : 0, [&](int64_t at, int64_t lanes) {
        const Vec value = load(pixel + at, lanes);
        sum += value * value;
    });
    return sum_of_lanes(sum);
}

template <int Side>
bool is_even(const Layer &layer, const float *source, const Patch &patch, float energy) {
    if (!(energy < kInfinity)) return false;
    const int64_t rows = std::min<int64_t>(Side, layer.axes[1].result - patch.y);
    const int64_t columns = std::min<int64_t>(Side, layer.axes[2].result - patch.x);
    const auto energy_at = [&](int64_t y, int64_t x) {
        return energy_of(pixel_of(layer, source, patch, y, x, nullptr), layer.inputs);
    };
    const float needed = energy / kMostEnergyRatio;

    // Each window holds one of the pixels in the middle, which is nearly always enough.
    bool is_enough = true;
    for (int64_t y = Side / 2; y <= std::max<int64_t>(Side / 2, rows - 1); ++y) {
        for (int64_t x = Side / 2; x <= std::max<int64_t>(Side / 2, columns - 1); ++x) {
            is_enough &= energy_at(y, x) >= needed;
        }
    }
    if (is_enough) return true;

    float windows[Side][Side] = {};
    for (int64_t y = 0; y < rows + 2; ++y) {
        for (int64_t x = 0; x < columns + 2; ++x) {
            const float own = energy_at(y, x);
            for (int64_t top = std::max<int64_t>(y - 2, 0); top <= std::min(y, rows - 1); ++top) {
                for (int64_t left = std::max<int64_t>(x - 2, 0); left <= std::min(x, columns - 1); ++left) {
                    windows[top][left] += own;
                }
            }
        }
    }
    return std::all_of(windows, windows + rows, [&](const float *row) {
        return *std::min_element(row, row + columns) >= needed;
    });
}

// Returns the patch's energy.
template <int Side, bool IsInside>
float transform_patch(const Layer &layer, const float *source, const Patch &patch, float *to, int64_t stride) {
    constexpr int kSpan = Side + 2;
    const Axis height = layer.axes[1], width = layer.axes[2];
    const int64_t top = patch.y - height.before, left = patch.x - width.before;
    const int64_t step = layer.source_stride, line = width.size * step;
    const int64_t origin = (patch.sample * height.size + top) * line + left * step;
    Vec energy{};
    each_vector(layer.inputs, [&](int64_t channel, int64_t lanes) __attribute__((always_inline)) {
        Vec half[kSpan][kSpan], given[kSpan], made[kSpan];
        UNROLLED for (int y = 0; y < kSpan; ++y) {
            Vec squares{};
            UNROLLED for (int x = 0; x < kSpan; ++x) {
                const bool is_inside = IsInside || (uint64_t(top + y) < uint64_t(height.size) &&
                                                    uint64_t(left + x) < uint64_t(width.size));
                given[x] = is_inside ? load(source + (origin + y * line + x * step + channel), lanes) : Vec{};
                squares += given[x] * given[x];
            }
            energy += squares;
            transform_line<Side>(given, half[y]);
        }
        float *point = to + channel;
        UNROLLED for (int x = 0; x < kSpan; ++x, point += stride) {
            UNROLLED for (int y = 0; y < kSpan; ++y) given[y] = half[y][x];
            transform_line<Side>(given, made);
            UNROLLED for (int y = 0; y < kSpan; ++y) store(point + y * kSpan * stride, made[y]);
        }
    });
    return sum_of_lanes(energy);
}

// Gives the three taps of a filter, from its values at 0, at the first pair of points, and at infinity.
template <int Side>
ALWAYS_INLINE void taps_from(const Vec (&values)[4], Vec (&taps)[3]) {
    taps[0] = values[0] * (Side == 2 ? -1 : kAA * kBB);
    taps[1] = (values[1] - values[2]) * (Side == 2 ? 1 : kA * (kAA - kBB));
    taps[2] = values[3];
}

// Makes one panel of (3, 3, inputs, 16) filters from the transformed ones.
template <int Side>
void restore_filters(const Layer &layer, const float *weights, float *filters) {
    constexpr int kUsed[4] = {0, 1, 2, Side + 1};
    const int64_t size = layer.inputs * kPanel, point_stride = divide_up(layer.outputs, kPanel) * size;
    for (int64_t at = 0; at < size; at += kLanes) {
        Vec half[4][3], values[4], taps[3];
        UNROLLED for (int y = 0; y < 4; ++y) {
            UNROLLED for (int x = 0; x < 4; ++x) {
                values[x] = load(weights + (kUsed[y] * (Side + 2) + kUsed[x]) * point_stride + at);
            }
            taps_from<Side>(values, half[y]);
        }
        UNROLLED for (int x = 0; x < 3; ++x) {
            UNROLLED for (int y = 0; y < 4; ++y) values[y] = half[y][x];
            taps_from<Side>(values, taps);
            UNROLLED for (int y = 0; y < 3; ++y) store(filters + (y * 3 + x) * size + at, taps[y]);
        }
    }
}

// Computes one panel of a patch's results, from `column` on, by the direct sum.
template <int Side>
void sum_patch(const Layer &layer, float *const *arguments, const Patch &patch, const float *filters,
               const float *zeros, int64_t column) {
    const Axis &height = layer.axes[1], &width = layer.axes[2];
    const int64_t rows = std::min<int64_t>(Side, height.result - patch.y);
    const int64_t positions = std::min<int64_t>(Side, width.result - patch.x);
    const float *pixels[9 * kRows];
    tile::Tile part;
    part.columns = int(std::min<int64_t>(kPanel, layer.outputs - column));
    part.left = pixels;
    part.segments = 9;
    part.depth = layer.inputs;
    part.panels = filters;
    part.panel_stride = 0;
    part.start = layer.has_bias ? arguments[kBias] + column : nullptr;
    part.result_stride = layer.result_stride;
    for (int64_t y = 0; y < rows; ++y) {
        for (int64_t x = 0; x < positions; x += part.rows) {
            part.rows = tile::next_rows(positions - x, kRows);
            for (int tap = 0; tap < 9; ++tap) {
                for (int row = 0; row < kRows; ++row) {
                    pixels[tap * kRows + row] =
                        pixel_of(layer, arguments[kSource], patch, y + tap / 3, x + row + tap % 3, zeros);
                }
            }
            const int64_t first = (patch.sample * height.result + patch.y + y) * width.result + patch.x + x;
            part.result = arguments[kResult] + first * layer.result_stride + column;
            part.finish = finish_at(layer.epilogue, arguments, first, column);
            tile::multiply<kLanes>(part);
            run_steps(layer, arguments, first, part.rows, column, part.columns);
        }
    }
}

template <int Side, bool IsWhole>
void restore_patch(const Layer &layer, float *const *arguments, const Patch &patch, const float *from, int64_t stride,
                   int64_t column, int64_t columns) {
    constexpr int kSpan = Side + 2;
    const int64_t width = layer.axes[2].result, step = layer.result_stride;
    const int64_t rows = std::min<int64_t>(Side, layer.axes[1].result - patch.y);
    const int64_t positions = std::min<int64_t>(Side, width - patch.x);
    const int64_t first = (patch.sample * layer.axes[1].result + patch.y) * width + patch.x;
    const tile::Finish finish = finish_at(layer.epilogue, arguments, first, column);
    const float *const bias = layer.has_bias ? arguments[kBias] + column : nullptr;
    float *const result = arguments[kResult] + first * step + column;
    each_vector(columns, [&](int64_t at, int64_t lanes) __attribute__((always_inline)) {
        Vec half[kSpan][Side], given[kSpan], made[Side];
        UNROLLED for (int x = 0; x < kSpan; ++x) {
            UNROLLED for (int y = 0; y < kSpan; ++y) given[y] = load(from + (y * kSpan + x) * stride + at);
            restore_line<Side>(given, half[x]);
        }
        const Vec added = bias ? load(bias + at, lanes) : Vec{};
        UNROLLED for (int y = 0; y < Side; ++y) {
            UNROLLED for (int x = 0; x < kSpan; ++x) given[x] = half[x][y];
            restore_line<Side>(given, made);
            UNROLLED for (int x = 0; x < Side; ++x) if (IsWhole || (y < rows && x < positions))
                store(result + (y * width + x) * step + at, finished(finish, made[x] + added, y * width + x, at, lanes),
                      lanes);
        }
    });
    for (int64_t y = 0; layer.epilogue.count && y < rows; ++y)
        run_steps(layer, arguments, first + y * width, positions, column, columns);
}

// Multiplies each point of the transformed patches by its weights for one block of columns.
void multiply_points(const Layer &layer, const Runs &runs, int points, int64_t patches, const float *inputs,
                     const float *weights, const float *next_weights, int64_t columns, float *outputs) {
    const int64_t panel_stride = layer.inputs * kPanel, point_stride = divide_up(layer.outputs, kPanel) * panel_stride;
    const float *rows[kRows];
    tile::Tile part;
    part.left = rows, part.depth = layer.inputs, part.panel_stride = panel_stride;
    part.result_stride = runs.block_width;
    for (int point = 0; point < points; ++point, weights += point_stride)
        for (int64_t column = 0; column < columns; column += kColumns) {
            part.columns = int(std::min<int64_t>(kColumns, columns - column));
            part.panels = weights + column * layer.inputs;
            const float *next = column + kColumns < columns ? part.panels + kColumns * layer.inputs
                                : point + 1 < points        ? weights + point_stride
                                                            : next_weights;
            tile::Lookahead lookahead(next, panel_stride, part.columns, patches);
            for (int64_t patch = 0; patch < patches; patch += part.rows) {
                part.rows = tile::next_rows(patches - patch, kRows);
                for (int row = 0; row < kRows; ++row)
                    rows[row] = inputs + point * runs.input_stride + (patch + row) * runs.pitch;
                part.result = outputs + point * runs.output_stride + patch * runs.block_width + column;
                lookahead.assign(part);
                tile::multiply<kLanes>(part);
            }
        }
}

template <int Side>
void convolve_by(const Layer &layer, float *const *arguments, float *scratch, int threads) {
    constexpr int kPoints = (Side + 2) * (Side + 2);
    const Runs runs(layer, Side, threads);
    const Axis &height = layer.axes[1], &width = layer.axes[2];
    const double work = double(runs.patches + 8) * kPoints * layer.inputs * layer.outputs;
    const auto weights_of = [&](int64_t block) {
        return arguments[kWeights] + block * runs.block_width * layer.inputs;
    };
    team::share_and_help(
        runs.count * runs.column_blocks, int64_t(std::min(work / 4, 1e15)), threads, [&](int thread, auto next) {
            float *const inputs = scratch + thread * runs.thread_floats,
                         *outputs = inputs + kPoints * runs.input_stride;
            float *const filters = outputs + kPoints * runs.output_stride;
            float *const zeros = filters + 9 * layer.inputs * kPanel;
            bool are_even[kMostPatches];
            int64_t transformed = -1;
            for (int64_t item; (item = next()) >= 0;) {
                const int64_t run = item / runs.column_blocks, block = item % runs.column_blocks;
                const int64_t first = runs.start(run), patches = runs.start(run + 1) - first;
                for (int64_t index = 0; transformed != run && index < patches; ++index) {
                    const Patch patch = runs.patch(first + index, Side);
                    const bool is_inside = patch.y >= height.before &&
                                           patch.y - height.before + Side + 2 <= height.size &&
                                           patch.x >= width.before && patch.x - width.before + Side + 2 <= width.size;
                    const auto transform = is_inside ? transform_patch<Side, true> : transform_patch<Side, false>;
                    const float energy =
                        transform(layer, arguments[kSource], patch, inputs + index * runs.pitch, runs.input_stride);
                    are_even[index] = is_even<Side>(layer, arguments[kSource], patch, energy);
                }
                transformed = run;
                const int64_t column = block * runs.block_width,
                              columns = std::min(runs.block_width, layer.outputs - column);
                const int64_t even = std::count(are_even, are_even + patches, true);
                if (even) {
                    multiply_points(layer, runs, kPoints, patches, inputs, weights_of(block),
                                    weights_of((block + 1) % runs.column_blocks), round_up(columns, kPanel), outputs);
                }
                for (int64_t index = 0; index < patches; ++index) {
                    if (!are_even[index]) continue;
                    const Patch patch = runs.patch(first + index, Side);
                    const bool is_whole = patch.y + Side <= height.result && patch.x + Side <= width.result;
                    (is_whole ? restore_patch<Side, true>
                              : restore_patch<Side, false>)(layer, arguments, patch, outputs + index * runs.block_width,
                                                            runs.output_stride, column, columns);
                }
                for (int64_t panel = column; even < patches && panel < column + columns; panel += kPanel) {
                    std::fill_n(zeros, layer.inputs, 0.f);
                    restore_filters<Side>(layer, arguments[kWeights] + panel * layer.inputs, filters);
                    for (int64_t index = 0; index < patches; ++index) {
                        if (are_even[index]) continue;
                        sum_patch<Side>(layer, arguments, runs.patch(first + index, Side), filters, zeros, panel);
                    }
                }
            }
        });
}

}  // namespace

template <int Lanes>
int64_t winograd_scratch(const Layer &layer, int threads) noexcept {
    return 4 * threads * Runs(layer, int(layer.axes[2].kernel - 2), threads).thread_floats;
}

template <int Lanes>
void convolve_winograd(const Layer &layer, float *const *arguments, char *scratch, int threads) noexcept {
    (layer.axes[2].kernel == 4 ? convolve_by<2> : convolve_by<4>)(layer, arguments, reinterpret_cast<float *>(scratch),
                                                                  threads);
}

template int64_t winograd_scratch<LANES>(const Layer &, int) noexcept;
template void convolve_winograd<LANES>(const Layer &, float *const *, char *, int) noexcept;

}  // namespace panels
