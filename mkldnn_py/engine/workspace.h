// Gives temporary buffers their offsets in the workspace. Those whose times do not overlap share their bytes.
#pragma once

#include <algorithm>
#include <vector>

#include "ranges.h"

namespace engine {

class WorkspacePlan {
public:
    void reset() {
        gaps_.clear();
        end_ = bytes_ = 0;
    }

    int64_t bytes() const { return bytes_; }

    // Returns the offset of the tightest gap, or else of the end.
    int64_t take(int64_t bytes) {
        auto best = gaps_.end();
        for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
            if (gap->size() >= bytes && (best == gaps_.end() || gap->size() < best->size())) best = gap;
        }
        if (best == gaps_.end()) {
            end_ += bytes;
            bytes_ = std::max(bytes_, end_);
            return end_ - bytes;
        }
        const int64_t offset = best->first;
        best->first += bytes;
        if (!best->size()) gaps_.erase(best);
        return offset;
    }

    void give_back(Range room) {
        auto next = std::find_if(gaps_.begin(), gaps_.end(), [&](Range gap) { return gap.end >= room.first; });
        while (next != gaps_.end() && next->first <= room.end) {
            room = {std::min(room.first, next->first), std::max(room.end, next->end)};
            next = gaps_.erase(next);
        }
        if (room.end == end_) {
            end_ = room.first;
            return;
        }
        gaps_.insert(next, room);
        if (gaps_.size() <= kMostGaps) return;
        gaps_.erase(std::min_element(gaps_.begin(), gaps_.end(), [](Range a, Range b) { return a.size() < b.size(); }));
    }

private:
    static constexpr size_t kMostGaps = 256;  // so that planning takes linear time, however many buffers are alive

    std::vector<Range> gaps_;  // in the order of their offsets
    int64_t end_ = 0, bytes_ = 0;
};

}  // namespace engine
