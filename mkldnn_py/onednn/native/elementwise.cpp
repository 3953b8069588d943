#include "elementwise.h"

#include "team.h"

namespace elementwise {
namespace {

constexpr int64_t kPiece = 4096;  // elements: threads share a long row in pieces of this size

}  // namespace

void run(const Job &job, char *const *arrays, int threads) noexcept {
    const Axis &along = job.axes[0], &rows = job.axes[1];
    const int64_t pieces = (along.size + kPiece - 1) / kPiece;
    int64_t row_count = 1;
    for (int axis = 1; axis < job.rank; ++axis) row_count *= job.axes[axis].size;
    team::share(row_count * pieces, row_count * along.size * 4, threads, [&](int64_t first, int64_t last) {
        while (first < last) {
            const int64_t row = first / pieces, start = first % pieces * kPiece;
            Axis part = along, some_rows = rows;
            part.size = std::min(kPiece, along.size - start);
            some_rows.size = pieces > 1 ? 1 : std::min(last - first, rows.size - row % rows.size);
            char *at[kMaxArrays];
            for (int k = 0; k < job.arrays; ++k) at[k] = arrays[k] + start * along.strides[k];
            int64_t rest = row;
            for (int axis = 1; rest; rest /= job.axes[axis++].size)
                for (int k = 0; k < job.arrays; ++k) at[k] += rest % job.axes[axis].size * job.axes[axis].strides[k];
            job.loop(at, part, some_rows, job.parameters);
            first += some_rows.size;
        }
    });
}

}  // namespace elementwise
