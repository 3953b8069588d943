// A function of up to three strided arrays, element by element.
#pragma once

#include <cstdint>

#include "cpu.h"

namespace elementwise {

constexpr int kMaxArrays = 4;  // the result, then the operands
constexpr int kMaxAxes = 16;

struct Axis {
    int64_t size;
    int64_t strides[kMaxArrays];  // in bytes
};

struct Parameters {  // of an activation
    float alpha, beta;
};

// Covers `rows` rows, each along `along`.
using Loop = void (*)(char *const *arrays, const Axis &along, const Axis &rows, Parameters parameters);

struct Job {
    Loop loop;
    Parameters parameters;
    int arrays, rank;     // there are at least two axes
    Axis axes[kMaxAxes];  // innermost in the result first
};

// Returns the loop for a name with NumPy's type codes, such as "add f4 f4 f4" with the result first, or nullptr.
template <int Lanes>
Loop find_loop(const char *signature) noexcept;

// The result may be one of the operands.
void run(const Job &job, char *const *arrays, int threads) noexcept;

}  // namespace elementwise
