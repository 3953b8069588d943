// Kernels on weights of 4 or 8 bits in blocks.
#include <array>
#include <utility>

#include "blocked_sums.h"
#include "tiles.h"

BEGIN_KERNELS
namespace {

constexpr int kRows = kLanes == 8 ? 5 : kTileRows;
constexpr int kPanels = kTileColumns / kPanel;
constexpr int64_t kRunAhead = 2048, kStreamAhead = 1024;  // bytes
constexpr int64_t kStreams = 3;
constexpr int64_t kUsualSpan = 32;
constexpr float kLeastRange = 1e-30f;

ALWAYS_INLINE Vec with_neighbours_exchanged(Vec x) {
    Vec exchanged = x;
    UNROLLED for (int lane = 0; lane < kLanes; ++lane) exchanged[lane] = x[lane ^ 1];
    return exchanged;
}

// A span that holds NaN or infinity gets the scale NaN.
void round_row(const float *row, int64_t length, int bits, const RoundedRows &to) {
    const int64_t span = to.span;
    for (int64_t index = 0; index < to.count; ++index) {
        const float *const x = row + index * span;
        int8_t *const bytes = to.values + index * span;
        const int64_t count = std::clamp<int64_t>(length - index * span, 0, span);
        Vec range = splat(kLeastRange), nan_unless_finite = {}, total = {};
        each_vector(count, [&](int64_t i, int64_t n) INLINED {
            const Vec value = load(x + i, n);
            range = at_least(range, absolute(value));
            if (bits == 8) range = at_least(range, absolute(value + with_neighbours_exchanged(value)));
            nan_unless_finite += value * 0.f;
        });
        const float largest = across_lanes<Above>(range), factor = 127 / largest;
        each_vector(count, [&](int64_t i, int64_t n) INLINED {
            const Vec shifted = load(x + i, n) * factor + kRounder;
            store_narrowed(reinterpret_cast<uint8_t *>(bytes + i), Words(shifted), n);
            total += shifted - kRounder;
        });
        if (count < span) std::memset(bytes + count, 0, span - count);
        const float sum = across_lanes<Plus>(total + nan_unless_finite);
        const int32_t offset = sum == sum ? -int32_t(sum) * (1 << (bits - 1)) : 0;
        to.spans[index] = {sum == sum ? largest * (1.f / 127) : sum, offset, uint16_t(offset)};
    }
}

// What a kernel knows of its weights. With `IsUsual` they have blocks of 32, and no zero points.
template <int Bits, bool AreSmall, bool IsUsual>
struct Known {
    static constexpr int kBits = Bits;                               // in memory
    static constexpr bool kAreSmall = AreSmall, kIsUsual = IsUsual;  // small ones had 4 bits
};

// Without VNNI, the up to 32 products of small weights are added in the halves of each word.
template <class Weights, bool HasVnni>
ALWAYS_INLINE void add_products(Words &sums, Words weights, Words word) {
    if constexpr (HasVnni) {
        add_vnni_products(sums, weights, word);
    } else if constexpr (Weights::kAreSmall) {
        add_products_in_halves(sums, weights, word);
    } else {
        add_byte_products(sums, weights, word);
    }
}

template <class Weights, bool HasVnni, int Rows, int Vectors>
void multiply_sized(const RoundedRows &given_left, const BlockedWeights &given_right, float *const result,
                    int64_t stride, int64_t ahead) {
    constexpr int kBits = Weights::kBits;
    constexpr bool kInHalves = Weights::kAreSmall && !HasVnni;
    const RoundedRows left = given_left;  // copies, which the stores cannot alias
    BlockedWeights right = given_right;
    if (Weights::kIsUsual) right.zeros = nullptr, right.block = kUsualSpan;
    const int64_t panel_bytes = right.blocks * right.block * 2 * kBits, pitch = left.pitch, count = left.count;
    const int64_t span = Weights::kIsUsual ? kUsualSpan : left.span;
    const uint8_t *line = right.values;
    const int8_t *x = left.values;
    for (int64_t index = 0, block = 0, within = 0; index < count; ++index) {
        const RoundedRows::Span *const spans = left.spans + index;
        SpanScaler<!Weights::kIsUsual> scalers[Vectors];
        UNROLLED for (int v = 0; v < Vectors; ++v) scalers[v] = {right, block, v};
        if constexpr (Rows > 2)
            asm volatile("" : "+m"(scalers));  // they wait in memory, as the sums fill the registers
        Words sums[Rows][Vectors];
        EACH_SUM sums[row][v] =
            Words{} + (kInHalves ? spans[row * count].in_half : uint32_t(spans[row * count].offset));
        const auto add_line = [&]() INLINED {
            UNROLLED for (int panel = 0; panel < Vectors / kVectorsPerPanel; ++panel) {
                const uintptr_t coming = reinterpret_cast<uintptr_t>(line + panel * panel_bytes) + ahead;
                __builtin_prefetch(reinterpret_cast<const void *>(coming), 0, 2);
            }
            UNROLLED for (int shift = 0; shift < 8; shift += kBits, x += 4) {
                // So the words are loaded again, and none waits in a register.
                if constexpr (Rows > 2) asm volatile("" ::: "memory");
                Words weights[Vectors];
                UNROLLED for (int v = 0; v < Vectors; ++v) {
                    weights[v] = read_vector<Words>(line + v / kVectorsPerPanel * panel_bytes +
                                                    v % kVectorsPerPanel * sizeof(Words));
                    if constexpr (kBits == 4) weights[v] = weights[v] >> shift & 0x0f0f0f0f;
                }
                UNROLLED for (int row = 0; row < Rows; ++row) {
                    const Words word = read_vector<uint32_t>(x + row * pitch) + Words{};
                    UNROLLED for (int v = 0; v < Vectors; ++v)
                        add_products<Weights, HasVnni>(sums[row][v], weights[v], word);
                }
            }
            line += kLineBytes;
        };
        const int8_t *const end = x + span;
        do add_line();
        while (x != end);
        if constexpr (kInHalves) EACH_SUM sums[row][v] = sum_of_halves(sums[row][v]);
        EACH_SUM scalers[v].add(result + row * stride + v * kLanes, sums[row][v], spans[row * count]);
        if ((within += span) == right.block) within = 0, ++block;
    }
}

template <class Weights, bool HasVnni, int... Index>
constexpr auto all_sizes(std::integer_sequence<int, Index...>) {
    return std::array{multiply_sized<Weights, HasVnni, Index % kRows + 1, (Index / kRows + 1) * kVectorsPerPanel>...};
}

// One row is bound by memory, which gives most to several streams that lie far apart. Each takes one panel here.
template <class Weights, bool HasVnni>
void multiply_streams(const RoundedRows &given_left, const BlockedWeights &given_right, int64_t apart, int64_t end,
                      float *result) {
    constexpr int kBits = Weights::kBits, kInLine = 32 / kBits;
    constexpr bool kInHalves = Weights::kAreSmall && !HasVnni;
    const RoundedRows left = given_left;
    BlockedWeights right = given_right;
    if (Weights::kIsUsual) right.zeros = nullptr, right.block = kUsualSpan;
    const int64_t span = Weights::kIsUsual ? kUsualSpan : left.span,
                  panel_bytes = right.blocks * right.block * 2 * kBits;
    for (int64_t index = 0, block = 0, within = 0; index < left.count; ++index) {
        const RoundedRows::Span own = left.spans[index];
        const int8_t *const x = left.values + index * span;
        const auto word = [&](int64_t at) INLINED { return read_vector<uint32_t>(x + at) + Words{}; };
        Words words[kUsualSpan / 4];
        if constexpr (Weights::kIsUsual) UNROLLED for (int k = 0; k < kUsualSpan / 4; ++k) words[k] = word(4 * k);
        for (int64_t panel = 0; panel < end; panel += apart) {
            const uint8_t *const lines = right.values + panel * panel_bytes + index * span * 2 * kBits;
            Words sums[kVectorsPerPanel];
            UNROLLED for (Words &sum : sums) sum = Words{} + (kInHalves ? own.in_half : uint32_t(own.offset));
            const auto add_line = [&](int64_t line, Words first, Words last) INLINED {
                fetch(lines + line * kLineBytes, kStreamAhead);
                UNROLLED for (int v = 0; v < kVectorsPerPanel; ++v) {
                    const Words weights = read_vector<Words>(lines + line * kLineBytes + v * sizeof(Words));
                    add_products<Weights, HasVnni>(sums[v], kBits == 4 ? weights & 0x0f0f0f0f : weights, first);
                    if (kBits == 4) add_products<Weights, HasVnni>(sums[v], weights >> 4 & 0x0f0f0f0f, last);
                }
            };
            if constexpr (Weights::kIsUsual) {
                UNROLLED for (int line = 0; line < 4; ++line) add_line(line, words[2 * line], words[2 * line + 1]);
            } else {
                for (int64_t at = 0; at < span; at += kInLine) add_line(at / kInLine, word(at), word(at + kInLine - 4));
            }
            const int64_t place = block + panel * right.blocks;
            fetch(right.scales, (place + 8) * kPanel * right.scale_bytes);
            UNROLLED for (int v = 0; v < kVectorsPerPanel; ++v) {
                const SpanScaler<!Weights::kIsUsual> scaler(right, place, v);
                scaler.add(result + panel * kPanel + v * kLanes, kInHalves ? sum_of_halves(sums[v]) : sums[v], own);
            }
        }
        if ((within += span) == right.block) within = 0, ++block;
    }
}

template <class Weights, bool HasVnni>
void multiply_row(const BlockedTile &tile) {
    const int64_t apart = divide_up(tile.panels, kStreams);
    for (int64_t panel = 0; panel < tile.panels; panel += apart) {
        const BlockedWeights first = tile.right.from_panel(panel);
        for (int64_t at = 0; at < kStreamAhead; at += kLineBytes) fetch(first.values, at);
        for (int64_t at = 0; at < 8 * kPanel * first.scale_bytes; at += kLineBytes) fetch(first.scales, at);
    }
    for (int64_t panel = 0; panel < apart; ++panel) {
        multiply_streams<Weights, HasVnni>(tile.left, tile.right.from_panel(panel), apart, tile.panels - panel,
                                           tile.sums + panel * kPanel);
    }
}

void unpack(const uint8_t *nibbles, int64_t bytes, uint8_t *to) {
    for (int64_t line = 0; line < bytes; line += kLineBytes) {
        __builtin_prefetch(nibbles + line + bytes, 0, 2);
        UNROLLED for (int v = 0; v < kVectorsPerPanel; ++v) {
            const Words words = read_vector<Words>(nibbles + line + v * sizeof(Words));
            write_vector(to + 2 * line + v * sizeof(Words), words & 0x0f0f0f0f);
            write_vector(to + 2 * line + kLineBytes + v * sizeof(Words), words >> 4 & 0x0f0f0f0f);
        }
    }
}

// The first rows fetch the next panels meanwhile.
template <class Weights, bool HasVnni>
void multiply_as(const BlockedTile &tile) {
    static constexpr auto kBySize = all_sizes<Weights, HasVnni>(std::make_integer_sequence<int, kRows * kPanels>());
    constexpr bool kUnpacks = Weights::kAreSmall && Weights::kBits == 8;
    if constexpr (!kUnpacks) {
        if (tile.rows == 1) return multiply_row<Weights, HasVnni>(tile);
    }
    for (int64_t panel = 0, panels; panel < tile.panels; panel += panels) {
        panels = std::min<int64_t>(kPanels, tile.panels - panel);
        BlockedWeights right = tile.right.from_panel(panel);
        const int64_t bytes = panels * right.panel_bytes();
        if constexpr (kUnpacks) unpack(std::exchange(right.values, tile.unpacked), bytes, tile.unpacked);
        for (int64_t row = 0, rows; row < tile.rows; row += rows) {
            rows = next_rows(tile.rows - row, kRows);
            float *const sums = tile.sums + row * tile.stride + panel * kPanel;
            const int64_t ahead = row || kUnpacks ? 0 : bytes;
            kBySize[(panels - 1) * kRows + rows - 1](tile.left.from_row(row), right, sums, tile.stride, ahead);
        }
    }
}

template <bool HasVnni>
void multiply(const BlockedTile &tile) {
    const BlockedWeights &right = tile.right;
    if (right.bits == 8) return multiply_as<Known<8, false, false>, HasVnni>(tile);
    if (right.block != kUsualSpan || right.zeros) return multiply_as<Known<4, true, false>, HasVnni>(tile);
    if constexpr (kPanels == 1) {  // one unpacked panel stays in the first cache
        if (tile.rows > 3 * kRows) return multiply_as<Known<8, true, true>, HasVnni>(tile);
    }
    multiply_as<Known<4, true, true>, HasVnni>(tile);
}

template <int Bits>
void widen_sized(const BlockedWeights &weights, Range depth, float *to) {
    constexpr int kInLine = 32 / Bits;
    const uint8_t *line = weights.values + depth.first / kInLine * kLineBytes;
    for (int64_t k = depth.first, block = k / weights.block; k < depth.end; ++block) {
        Vec scales[kVectorsPerPanel], zeros[kVectorsPerPanel];
        UNROLLED for (int v = 0; v < kVectorsPerPanel; ++v) {
            scales[v] = of_block(weights, weights.scales, block, v);
            zeros[v] = weights.zeros ? of_block(weights, weights.zeros, block, v) : splat(weights.middle());
        }
        const int64_t end = std::min(depth.end, (block + 1) * weights.block);
        for (; k < end; k += kInLine, line += kLineBytes, to += kInLine * kPanel) {
            __builtin_prefetch(line + kRunAhead);
            UNROLLED for (int v = 0; v < kVectorsPerPanel; ++v) {
                const Words words = read_vector<Words>(line + v * sizeof(Words));
                UNROLLED for (int i = 0; i < kInLine; ++i) {
                    const Ints values = Ints(words >> (i % 4 * 8 + i / 4 * 4) & ((1 << Bits) - 1));
                    store(to + i * kPanel + v * kLanes, (__builtin_convertvector(values, Vec) - zeros[v]) * scales[v]);
                }
            }
        }
    }
}

void widen(const BlockedWeights &weights, Range depth, float *to) {
    (weights.bits == 4 ? widen_sized<4> : widen_sized<8>)(weights, depth, to);
}

}  // namespace

void add_blocked(Kernels &kernels) {
    kernels.round_row = round_row;
    kernels.multiply_blocked = kernels.has_vnni ? multiply<true> : multiply<false>;
    kernels.widen_blocked = widen;
}

END_KERNELS
