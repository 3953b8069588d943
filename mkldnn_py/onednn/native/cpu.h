// The files in simd/ are compiled once for each width of vector, with LANES floats in one.
// Each defines its entry points as templates over that width, and instantiates them for its own.
#pragma once

#include <oneapi/dnnl/dnnl.h>

namespace cpu {

// The widest vectors that oneDNN may use here, so that ONEDNN_MAX_CPU_ISA limits our code too.
inline int lanes() noexcept {
#ifdef __x86_64__
    static const int widest = [] {
        const auto has = [](int wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; };
        return has(dnnl_cpu_isa_avx512_core) ? 16 : has(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma") ? 8 : 4;
    }();
    return widest;
#else
    return 4;
#endif
}

}  // namespace cpu

#ifdef __x86_64__
#define FOR_THIS_CPU(function) (cpu::lanes() == 16 ? function<16> : cpu::lanes() == 8 ? function<8> : function<4>)
#else
#define FOR_THIS_CPU(function) function<4>
#endif
