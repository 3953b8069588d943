// Each file of kernels/ is compiled once for each instruction set, which the macro ISA names. It includes this last,
// and puts its code between BEGIN_KERNELS and END_KERNELS.
//
// Only that code may use the set's instructions, and it lies in the set's own namespace. So the linker cannot take a
// wider copy of a shared function, such as std::min, for a narrower CPU.
#pragma once

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "../kernels/kernels.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define QUOTED(text) #text
#define PRAGMA(text) _Pragma(QUOTED(text))
#define UNROLLED PRAGMA(GCC unroll 32)

#ifdef __clang__
#define PUSH_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define POP_TARGET PRAGMA(clang attribute pop)
#else
#define PUSH_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define POP_TARGET PRAGMA(GCC pop_options)
#endif

#define BEGIN_KERNELS BEGIN_TARGET namespace engine::ISA {
#define END_KERNELS \
    }               \
    END_TARGET

// An instruction set's header defines BEGIN_TARGET, END_TARGET and the sizes, includes defaults.h, and overloads
// whatever it does better.
#define HEADER_OF(name) QUOTED(name.h)
#include HEADER_OF(ISA)
