// Arithmetic on counts.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>

namespace engine {

constexpr int64_t kLineBytes = 64;  // of the caches

constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

// Tells whether 0 <= index < size.
constexpr bool is_within(int64_t index, int64_t size) { return uint64_t(index) < uint64_t(size); }

struct Range {
    int64_t first, end;

    constexpr int64_t size() const { return end - first; }
};

// Returns one of the `parts` that `count` things are cut into. Their sizes differ by one at most.
constexpr Range part_of(int64_t count, int64_t part, int64_t parts) {
    const int64_t each = count / parts;
    const int64_t longer = count % parts;
    const int64_t first = part * each + std::min(part, longer);
    return {first, first + each + (part < longer)};
}

// Returns the size of the fewest equal parts of `count` that are no larger than `most`.
constexpr int64_t even_part(int64_t count, int64_t most) { return divide_up(count, divide_up(count, most)); }

// Returns how many rows the next tile takes of those that are `left`, so that the last is not a sliver.
constexpr int next_rows(int64_t left, int most) {
    return int(left <= most ? left : left < 2 * most ? (left + 1) / 2 : most);
}

}  // namespace engine
