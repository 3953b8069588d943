// Weights that are stored in 16 bits, for operators that need them as floats.
#pragma once

#include "operator.h"

namespace engine {

// Returns the loop that makes floats of stored numbers.
inline Loop widening(const Kernels &kernels, Storage storage) {
    const char *const names[] = {"linear f4 f4", "cast f4 V2", "cast f4 f2"};
    const Loop loop = kernels.find_loop(names[int(storage)]);
    require(loop, "a build that has float16");
    return loop;
}

// Runs such a loop on `count` numbers that lie `stride` bytes apart.
inline void widen(Loop loop, const char *from, int64_t stride, int64_t count, float *to) {
    char *const arrays[] = {reinterpret_cast<char *>(to), const_cast<char *>(from)};
    loop(arrays, {count, {4, stride}}, {1, {}}, {1, -0.f});
}

}  // namespace engine
