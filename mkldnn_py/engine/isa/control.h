// What a thread can ask of its core, beside arithmetic.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace engine {

// `relax` goes in a loop that waits. A thread's float mode says how it rounds, and whether subnormals count as 0.
#ifdef __x86_64__
inline void relax() { _mm_pause(); }
constexpr uint32_t kFlushesSubnormals = 0x8040;
inline uint32_t float_mode() { return _mm_getcsr() & ~0x3fu; }  // without the flags of past exceptions
inline void set_float_mode(uint32_t mode) { _mm_setcsr(mode); }
#else
inline void relax() {}
constexpr uint32_t kFlushesSubnormals = 0;
inline uint32_t float_mode() { return 0; }
inline void set_float_mode(uint32_t) {}
#endif

// Gives this thread a float mode while it lives.
class FloatMode {
public:
    explicit FloatMode(uint32_t mode) : mode_(mode), saved_(float_mode()) {
        if (mode_ != saved_) set_float_mode(mode_);
    }
    FloatMode(const FloatMode &) = delete;
    ~FloatMode() {
        if (mode_ != saved_) set_float_mode(saved_);
    }

private:
    uint32_t mode_, saved_;
};

}  // namespace engine
