// Weights that are stored in 16 bits, for operators that need them as floats.
#pragma once

#include "operator.h"

namespace engine {

// Returns the loop that makes floats of stored numbers, given the parameters {1, -0.f}.
inline Loop widening(const Kernels &kernels, Storage storage) {
    const char *const names[] = {"linear f4 f4", "cast f4 V2", "cast f4 f2"};
    const Loop loop = kernels.find_loop(names[int(storage)]);
    require(loop, "a build that has float16");
    return loop;
}

}  // namespace engine
