// Which instruction sets this CPU has. They go by oneDNN's names, and ONEDNN_MAX_CPU_ISA limits them as it does oneDNN.
#pragma once

#include <string>
#include <vector>

#include "../kernels/kernels.h"

namespace engine {

struct InstructionSet {
    std::string name;
    Kernels kernels;
};

// Those that may be used, the best last.
const std::vector<InstructionSet> &instruction_sets();

// Each is defined by kernels/table.cpp.
namespace portable {
void fill(Kernels &kernels);
}
namespace avx2 {
void fill(Kernels &kernels);
}
namespace avx512 {
void fill(Kernels &kernels);
extern const AmxKernels kAmx;
}  // namespace avx512

}  // namespace engine
