// Rotary positions: turns pairs of the elements of each row. It takes the result, the source, the cosines and the
// sines.
#include "walk.h"

namespace engine {
namespace {

class Rotate final : public Operator {
public:
    Rotate(const Kernels &kernels, Settings &settings) : kernels_(kernels) {
        rotation_.is_interleaved = settings.flag();
        rotation_.shares_angles = settings.flag();
    }

    void resize(Sizes &sizes, Needs &needs) override {
        static const std::vector<int> kFloats(4, sizeof(float));
        const int64_t length = rotation_.length = sizes.next(2);
        const int64_t angles = (rotation_.pairs = sizes.next(1, length / 2)) * (rotation_.shares_angles ? 1 : 2);
        const int64_t beyond[] = {length, length, angles, angles};
        rows_.read(sizes, kFloats, needs, beyond);
        rows_.simplify();
        if (rows_.count()) needs.add_ranges(rows_.count(), 4.0 * rows_.count() * length);
    }

    void run(Task &task) const override {
        for (Range range; task.take(range);) {
            Cursor<4> at(rows_, 0, range.first);
            const auto row = [&](int array) {
                return reinterpret_cast<float *>(task.arguments[array] + at.offsets[array]);
            };
            for (int64_t left = range.size(); left; --left, at.advance())
                kernels_.rotate_row(rotation_, row(1), row(2), row(3), row(0));
        }
    }

private:
    const Kernels &kernels_;
    Rotation rotation_;
    Walk rows_;
};

const Registration rotate("rotate", make<Rotate>);

}  // namespace
}  // namespace engine
