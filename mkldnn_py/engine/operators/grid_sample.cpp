// Reads a map between its pixels. It takes the map, a dense grid of (x, y) from -1 to 1, and the planar result.
#include <cmath>

#include "operator.h"

namespace engine {
namespace {

class GridSample final : public Operator {
public:
    GridSample(const Kernels &, Settings &settings)
        : is_nearest_(settings.choice({"linear", "nearest"})),
          has_border_(settings.choice({"zeros", "border"})),
          edge_(settings.flag() ? 0 : 0.5f) {}

    void resize(Sizes &sizes, Needs &needs) override {
        int64_t last = 0;
        for (MapAxis *axis : {&batch_, &channels_, &height_, &width_}) {
            *axis = {sizes.next(1, 1 << 24), sizes.next(0, kMostBytes)};
            last += product({axis->size - 1, axis->stride});
        }
        points_ = sizes.next();
        needs.reads(product({last + 1, 4}));
        needs.reads(product({batch_.size, points_, 8}));
        needs.writes(product({batch_.size, channels_.size, points_, 4}));
        needs.add_items(batch_.size * divide_up(points_, kPoints), 32.0 * batch_.size * channels_.size * points_);
    }

    void run(Task &task) const override {
        for (int64_t item; task.take(item);) {
            const int64_t parts = divide_up(points_, kPoints), sample = item / parts, first = item % parts * kPoints;
            const int64_t count = std::min(kPoints, points_ - first);
            Tap taps[kPoints][4];
            for (int64_t k = 0; k < count; ++k)
                list_taps(task.argument(1) + 2 * (sample * points_ + first + k), taps[k]);
            for (int64_t channel = 0; channel < channels_.size; ++channel) {
                const float *const map = task.argument(0) + sample * batch_.stride + channel * channels_.stride;
                float *const result = task.argument(2) + (sample * channels_.size + channel) * points_ + first;
                for (int64_t k = 0; k < count; ++k) {
                    float sum = 0;
#pragma GCC unroll 4
                    for (const Tap &tap : taps[k]) sum += tap.weight == 0 ? 0 : tap.weight * map[tap.offset];
                    result[k] = sum;
                }
            }
        }
    }

private:
    static constexpr int64_t kPoints = 256;

    struct MapAxis {
        int64_t size, stride;
    };

    struct Tap {
        int64_t offset;
        float weight;  // NaN for a point that is NaN
    };

    void along(const MapAxis &axis, float given, Tap (&taps)[2]) const {
        const float last = float(axis.size - 1);
        float at = (given + 1) / 2 * (last + 2 * edge_) - edge_;
        if (has_border_) at = std::min(std::max(at, 0.f), last);
        at = at > -2 ? std::min(at, last + 2) : -2;
        const int64_t below = int64_t(at) - (at < float(int64_t(at)));
        float further = at - float(below);
        if (is_nearest_) further = further > 0.5f || (further == 0.5f && below % 2);
        for (int k = 0; k < 2; ++k) {
            const bool is_inside = is_within(below + k, axis.size);
            taps[k] = {is_inside ? (below + k) * axis.stride : 0, is_inside ? k ? further : 1 - further : 0};
            if (given != given) taps[k].weight = given;
        }
    }

    void list_taps(const float *point, Tap (&taps)[4]) const {
        Tap across[2], down[2];
        along(width_, point[0], across);
        along(height_, point[1], down);
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k)
            taps[k] = {down[k / 2].offset + across[k % 2].offset, down[k / 2].weight * across[k % 2].weight};
    }

    const bool is_nearest_, has_border_;
    const float edge_;  // how far outside the outer pixels' centres -1 and 1 lie
    MapAxis batch_, channels_, height_, width_;
    int64_t points_;
};

const Registration grid_sample("grid sample", make<GridSample>);

}  // namespace
}  // namespace engine
