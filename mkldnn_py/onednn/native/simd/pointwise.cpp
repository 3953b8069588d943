// The epilogue of a layer with no layer before it: several steps in one pass over memory.
#include "../team.h"
#include "epilogue.h"

namespace panels {

template <int Lanes>
void apply_steps(const Layer &layer, float *const *arguments, int threads) noexcept {
    const int64_t channels = layer.groups, at_once = divide_up(2048, channels);
    team::share(layer.rows(), 4 * layer.rows() * channels, threads, [&](int64_t first, int64_t last) {
        for (int64_t rows; first < last; first += rows) {
            rows = std::min(at_once, last - first);
            const tile::Finish finish = finish_at(layer.epilogue, arguments, first, 0);
            for (int64_t row = 0; row < rows; ++row) {
                const float *source = arguments[kSource] + (first + row) * layer.source_stride;
                float *result = arguments[kResult] + (first + row) * layer.result_stride;
                each_vector(channels, [&](int64_t at, int64_t count) __attribute__((always_inline)) {
                    store(result + at, finished(finish, load(source + at, count), row, at, count), count);
                });
            }
            run_steps(layer, arguments, first, rows, 0, channels);
        }
    });
}

template void apply_steps<LANES>(const Layer &, float *const *, int) noexcept;

}  // namespace panels
