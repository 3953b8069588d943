// Training leaves some models with weights so tiny that they, or their products, are subnormal. Each of those costs an
// Intel core as much as a hundred others. Such a layer counts subnormals as 0, provided that this cannot show.
#pragma once

#include <optional>

#include "../kernels/geometry.h"

namespace engine {

class SubnormalGuard {
public:
    // Tells whether the weights have tiny values beside ordinary ones, and neither they nor the source has a value that
    // could lift a subnormal into view. The weights are the same in every call.
    bool may_flush(const Geometry &geometry, const float *source, const float *weights, int64_t count);

private:
    std::optional<bool> has_tiny_weights_;
};

}  // namespace engine
