#include "cpu.h"

#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace engine {
namespace {

InstructionSet make(const char *name, void (*fill)(Kernels &), bool has_vnni = false, bool has_bfloat = false) {
    InstructionSet set{name, {}};
    set.kernels.has_vnni = has_vnni;
    set.kernels.has_bfloat = has_bfloat;
    fill(set.kernels);
    return set;
}

#ifdef __x86_64__

enum Feature { kAvx2 = 1, kAvxVnni = 2, kAvx512 = 4, kVnni = 8, kBfloat = 16, kAmx = 32 };

int features_within_limit() {
    constexpr struct {
        const char *name;
        int features;
    } kLimits[] = {
        {"sse41", 0},
        {"avx", 0},
        {"avx2", kAvx2},
        {"avx2_vnni", kAvx2 | kAvxVnni},
        {"avx2_vnni_2", kAvx2 | kAvxVnni},
        {"avx512_core", kAvx2 | kAvx512},
        {"avx512_core_vnni", kAvx2 | kAvx512 | kVnni},
        {"avx512_core_bf16", kAvx2 | kAvx512 | kVnni | kBfloat},
        {"avx512_core_fp16", ~kAmx},
        {"avx10_1_512", ~kAmx},
    };
    const char *limit = std::getenv("ONEDNN_MAX_CPU_ISA");
    if (!limit) limit = std::getenv("DNNL_MAX_CPU_ISA");
    for (const auto &[name, features] : kLimits) {
        if (limit && strcasecmp(limit, name) == 0) return features;
    }
    return ~0;
}

// Linux lets a process use AMX's registers only once it has asked.
bool may_use_amx() {
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

int features_of_cpu() {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    const bool has_amx = (edx >> 22 & 1) && (edx >> 24 & 1) && (edx >> 25 & 1);  // bfloat16, tiles and int8
    __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
    __builtin_cpu_init();
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return has_avx2 * kAvx2 | (eax >> 4 & 1) * kAvxVnni | has_avx512 * kAvx512 |
           bool(__builtin_cpu_supports("avx512vnni")) * kVnni | (eax >> 5 & 1) * kBfloat | has_amx * kAmx;
}

void add_vector_sets(std::vector<InstructionSet> &sets) {
    const int features = features_of_cpu() & features_within_limit();
    const auto has = [features](int wanted) { return (features & wanted) == wanted; };
    if (has(kAvx2)) sets.push_back(make("avx2", avx2::fill));
    if (has(kAvx2 | kAvxVnni)) sets.push_back(make("avx2_vnni", avx2::fill, true));
    if (has(kAvx512)) sets.push_back(make("avx512_core", avx512::fill));
    if (has(kAvx512 | kVnni)) sets.push_back(make("avx512_core_vnni", avx512::fill, true));
    if (has(kAvx512 | kVnni | kBfloat)) sets.push_back(make("avx512_core_bf16", avx512::fill, true, true));
    if (has(kAvx512 | kVnni | kBfloat | kAmx) && may_use_amx()) {
        sets.push_back(make("avx512_core_amx", avx512::fill, true, true));
        sets.back().kernels.amx = &avx512::kAmx;
    }
}

#else
void add_vector_sets(std::vector<InstructionSet> &) {}
#endif

}  // namespace

const std::vector<InstructionSet> &instruction_sets() {
    static const auto *const sets = [] {  // never destroyed: other threads may run on during exit
        auto *found = new std::vector<InstructionSet>{make("portable", portable::fill)};
        add_vector_sets(*found);
        return found;
    }();
    return *sets;
}

}  // namespace engine
