// Floats as integers that sort as they do.
#pragma once

#include <cstdint>
#include <cstring>

namespace engine {

constexpr int64_t kMostRanked = int64_t(1) << 32;

// The least key is that of the largest number, and among equal ones that of the first position.
inline uint64_t rank_key(float number, int64_t position) {
    uint32_t bits;
    number += 0.f;  // so that the two zeros are equal
    std::memcpy(&bits, &number, sizeof bits);
    return uint64_t(bits >> 31 ? bits : bits ^ 0x7fffffff) << 32 | uint32_t(position);
}

}  // namespace engine
