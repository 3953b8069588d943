// 64-byte aligned memory. Mid-sized blocks share huge pages, and a few freed pages are kept for reuse:
// faulting memory in costs more than reordering or convolving into it.
#pragma once

#include <cstddef>

namespace arena {

// Returns nullptr if there is no memory. All four functions may be called from any thread.
void *allocate(std::size_t size) noexcept;
void release(void *block, std::size_t size) noexcept;
// Gives every idle page back to the system.
void trim() noexcept;
std::size_t live_bytes() noexcept;

}  // namespace arena
