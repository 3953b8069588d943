#include "memory.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <list>
#include <mutex>
#include <new>

namespace engine::memory {
namespace {

using std::size_t;

constexpr size_t kUnit = 32 << 10;  // smaller blocks come from malloc
constexpr size_t kPage = 2 << 20;
constexpr size_t kChunk = 2 * kLargestReused;
constexpr size_t kUnits = kChunk / kUnit, kPages = kChunk / kPage, kUnitsPerPage = kPage / kUnit;
constexpr size_t kIdlePages = 32;
static_assert(kUnitsPerPage == 64, "one word holds the units of a page");

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kMallocBelow = SIZE_MAX;  // so that every block has red zones
#else
constexpr size_t kMallocBelow = kUnit;
#endif

struct Chunk {
    char *base = nullptr;
    uint64_t used[kPages] = {};  // one bit for each unit
    uint64_t idle_since[kPages] = {};
    bool resident[kPages] = {};
    bool split[kPages] = {};  // into small pages, of which the unused ones were given back
};

std::mutex lock;
std::list<Chunk> &chunks = *new std::list<Chunk>;  // never destroyed: blocks may be released during exit
size_t idle_pages = 0;
uint64_t ticks = 0;  // one for each page that becomes idle
std::atomic<size_t> live{0};
const int fork_guard = pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

char *map_huge(size_t size) {
    void *raw = mmap(nullptr, size + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (raw == MAP_FAILED) return nullptr;
    const size_t skip = -reinterpret_cast<uintptr_t>(raw) % kPage;
    char *base = static_cast<char *>(raw) + skip;
    if (skip) munmap(raw, skip);
    munmap(base + size, kPage - skip);
    madvise(base, size, MADV_HUGEPAGE);
    return base;
}

// Returns the first unit of the lowest run of `count` free ones, or kUnits.
size_t find_run(const Chunk &chunk, size_t count) {
    size_t start = 0, unit = 0;
    while (unit < kUnits && unit - start < count) {
        const size_t bit = unit % 64;
        const uint64_t rest = chunk.used[unit / 64] >> bit;
        const bool is_used = rest & 1;
        const uint64_t unlike = is_used ? ~rest : rest;
        unit += unlike ? __builtin_ctzll(unlike) : 64 - bit;
        if (is_used) start = unit;
    }
    return unit - start >= count ? start : kUnits;
}

void evict(Chunk &chunk, size_t page) {
    madvise(chunk.base + page * kPage, kPage, MADV_DONTNEED);
    if (chunk.split[page]) madvise(chunk.base + page * kPage, kPage, MADV_HUGEPAGE);
    chunk.resident[page] = chunk.split[page] = false;
    --idle_pages;
}

void evict_longest_idle() {
    Chunk *oldest = nullptr;
    size_t oldest_page = 0;
    for (Chunk &chunk : chunks)
        for (size_t page = 0; page < kPages; ++page) {
            const bool is_idle = chunk.resident[page] && !chunk.used[page];
            if (is_idle && (!oldest || chunk.idle_since[page] < oldest->idle_since[oldest_page])) {
                oldest = &chunk;
                oldest_page = page;
            }
        }
    evict(*oldest, oldest_page);
}

// Gives back the free units of a page that is partly in use.
void evict_free_units(Chunk &chunk, size_t page) {
    char *start = chunk.base + page * kPage;
    madvise(start, kPage, MADV_NOHUGEPAGE);  // or the kernel would fill the gaps again
    chunk.split[page] = true;
    for (size_t unit = 0; unit < kUnitsPerPage; ++unit)
        if (!(chunk.used[page] >> unit & 1)) madvise(start + unit * kUnit, kUnit, MADV_DONTNEED);
}

// Turns a run of free units into used ones, or the reverse.
void flip(Chunk &chunk, size_t unit, size_t count) {
    while (count) {
        const size_t page = unit / 64, bit = unit % 64, width = std::min(count, 64 - bit);
        if (!chunk.used[page] && chunk.resident[page]) --idle_pages;
        chunk.resident[page] = true;
        chunk.used[page] ^= (~uint64_t{0} >> (64 - width)) << bit;
        if (!chunk.used[page]) chunk.idle_since[page] = ++ticks;
        if (!chunk.used[page] && ++idle_pages > kIdlePages) evict_longest_idle();
        unit += width;
        count -= width;
    }
}

void unmap_vacant_chunks() {
    chunks.remove_if([](const Chunk &chunk) {
        return std::count(chunk.resident, chunk.resident + kPages, true) == 0 && munmap(chunk.base, kChunk) == 0;
    });
}

void *allocate_shared(size_t count) {
    std::lock_guard<std::mutex> guard(lock);
    for (Chunk &chunk : chunks) {
        if (const size_t unit = find_run(chunk, count); unit < kUnits) {
            flip(chunk, unit, count);
            return chunk.base + unit * kUnit;
        }
    }
    char *base = map_huge(kChunk);
    if (!base) return nullptr;
    try {
        chunks.push_back({base});
    } catch (const std::bad_alloc &) {
        munmap(base, kChunk);
        return nullptr;
    }
    flip(chunks.back(), 0, count);
    return base;
}

void release_shared(char *block, size_t count) {
    std::lock_guard<std::mutex> guard(lock);
    for (Chunk &chunk : chunks)
        if (block >= chunk.base && block < chunk.base + kChunk) flip(chunk, (block - chunk.base) / kUnit, count);
    if (idle_pages == kIdlePages) unmap_vacant_chunks();
}

}  // namespace

void *allocate(size_t size) noexcept {
    void *block = nullptr;
    if (size < kMallocBelow) {
        if (posix_memalign(&block, 64, std::max<size_t>(size, 1))) return nullptr;
    } else if (size <= kLargestReused) {
        block = allocate_shared(round_up(size, kUnit) / kUnit);
    } else if (size < SIZE_MAX / 2) {
        block = map_huge(round_up(size, kPage));
    }
    if (block) live += size;
    return block;
}

void release(void *block, size_t size) noexcept {
    if (!block) return;
    live -= size;
    if (size < kMallocBelow)
        free(block);
    else if (size <= kLargestReused)
        release_shared(static_cast<char *>(block), round_up(size, kUnit) / kUnit);
    else
        munmap(block, round_up(size, kPage));
}

void trim() noexcept {
    std::lock_guard<std::mutex> guard(lock);
    for (Chunk &chunk : chunks) {
        for (size_t page = 0; page < kPages; ++page) {
            if (!chunk.resident[page] || chunk.used[page] == ~uint64_t{0}) continue;
            if (chunk.used[page])
                evict_free_units(chunk, page);
            else
                evict(chunk, page);
        }
    }
    unmap_vacant_chunks();
#ifdef __GLIBC__
    malloc_trim(0);  // for the small blocks, and what oneDNN has freed
#endif
}

size_t live_bytes() noexcept { return live; }

}  // namespace engine::memory
