// Products with blocked weights of 8 bits on AMX. The short spans of 4 bits gain nothing from it.
#include "amx.h"
#include "amx_registers.h"
#include "blocked_sums.h"

BEGIN_KERNELS
namespace {

constexpr int64_t kSide = kAmxSide, kStrip = kAmxStrip;

template <int Sums, int Left, int Right>
ALWAYS_INLINE void add_product() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Left), "i"(Right));
}

template <int Register>
ALWAYS_INLINE void take_sums(uint32_t (*to)[kStrip][kStrip]) {
    store_matrix<Register>(&(*to)[Register / 2 * kSide][Register % 2 * kSide], 4 * kStrip);
}

// Up to 32 rows by one or two panels.
struct Strip {
    RoundedRows left;
    BlockedWeights right;
    int64_t rows, ahead;
    float *sums;
    int64_t stride;
};

// The vector units scale the sums of one span while the matrix unit makes those of the next.
template <int Panels, bool HasZeros>
void multiply_strip(const Strip &given) {
    const Strip strip = given;  // a copy, which the stores cannot alias
    const RoundedRows &left = strip.left;
    const int64_t panel_bytes = left.count * left.span * kPanel, steps = left.span / kLineBytes;
    const int64_t rows_for_step = divide_up(strip.rows, steps);
    const bool is_tall = strip.rows > kSide;
    alignas(kLineBytes) uint32_t products[2][kStrip][kStrip];
    const auto scale = [&](int64_t index, int64_t first, int64_t end) INLINED {
        const SpanScaler<HasZeros> scalers[] = {{strip.right, index, 0}, {strip.right, index, Panels - 1}};
        for (int64_t row = first; row < end; ++row) {
            const RoundedRows::Span &span = left.spans[row * left.count + index];
            UNROLLED for (int v = 0; v < Panels; ++v) {
                const Words sum = read_vector<Words>(&products[index & 1][row][v * kSide]) + uint32_t(span.offset);
                scalers[v].add(strip.sums + row * strip.stride + v * kSide, sum, span);
            }
        }
    };
    for (int64_t index = 0, k = 0; index < left.count; ++index) {
        asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
        for (int64_t step = 0; step < steps; ++step, k += kLineBytes) {
            const uint8_t *const weights = strip.right.values + k * kPanel;
            load_matrix<4>(left.values + k, left.pitch);
            load_matrix<6>(weights, kLineBytes);
            add_product<0, 4, 6>();
            if (Panels > 1) load_matrix<7>(weights + panel_bytes, kLineBytes), add_product<1, 4, 7>();
            if (is_tall) load_matrix<5>(left.values + kSide * left.pitch + k, left.pitch), add_product<2, 5, 6>();
            if (Panels > 1 && is_tall) add_product<3, 5, 7>();
            for (int64_t line = 0; strip.ahead && line < 2 * kLineBytes * kPanel; line += kLineBytes) {
                __builtin_prefetch(strip.right.values + strip.ahead + 2 * k * kPanel + line, 0, 2);
            }
            if (index) scale(index - 1, step * rows_for_step, std::min(strip.rows, (step + 1) * rows_for_step));
        }
        take_sums<0>(products + (index & 1));
        if (Panels > 1) take_sums<1>(products + (index & 1));
        if (is_tall) take_sums<2>(products + (index & 1));
        if (Panels > 1 && is_tall) take_sums<3>(products + (index & 1));
    }
    scale(left.count - 1, 0, strip.rows);
}

}  // namespace

void multiply_blocked_on_amx(const BlockedTile &tile) {
    static constexpr void (*kWays[2][2])(const Strip &) = {{multiply_strip<1, false>, multiply_strip<1, true>},
                                                           {multiply_strip<2, false>, multiply_strip<2, true>}};
    static constexpr AmxShapes kShapes;
    asm volatile("ldtilecfg %0" ::"m"(kShapes));
    for (int64_t panel = 0; panel < tile.panels; panel += 2) {
        const int64_t panels = std::min<int64_t>(2, tile.panels - panel);
        const BlockedWeights right = tile.right.from_panel(panel);
        for (int64_t row = 0; row < tile.rows; row += kStrip) {
            kWays[panels - 1][right.zeros != nullptr](
                {tile.left.from_row(row), right, std::min(kStrip, tile.rows - row), row ? 0 : 2 * right.panel_bytes(),
                 tile.sums + row * tile.stride + panel * kPanel, tile.stride});
        }
    }
    asm volatile("tilerelease");
}

END_KERNELS
