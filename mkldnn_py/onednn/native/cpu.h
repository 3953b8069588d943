// The files in simd/ are compiled once for each width of vector, with LANES floats in one.
// Each defines its entry points as templates over that width, and instantiates them for its own.
#pragma once

#include <oneapi/dnnl/dnnl.h>

namespace cpu {

// Tells whether oneDNN may use an instruction set here, so that ONEDNN_MAX_CPU_ISA limits our code too.
inline bool has(dnnl_cpu_isa_t wanted) noexcept {
#ifdef __x86_64__
    static const int effective = dnnl_get_effective_cpu_isa();
    return (effective & wanted) == wanted;
#else
    return false;
#endif
}

inline bool has_vnni() noexcept { return has(dnnl_cpu_isa_avx512_core_vnni) || has(dnnl_cpu_isa_avx2_vnni); }
inline bool has_bfloat() noexcept { return has(dnnl_cpu_isa_avx512_core_bf16); }
// oneDNN asks the system for AMX's registers, and does not count on them if it is refused.
inline bool has_amx() noexcept { return has(dnnl_cpu_isa_avx512_core_amx); }

// The widest vectors that may be used.
inline int lanes() noexcept {
#ifdef __x86_64__
    static const bool has_eight = has(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma");
    static const int widest = has(dnnl_cpu_isa_avx512_core) ? 16 : has_eight ? 8 : 4;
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
