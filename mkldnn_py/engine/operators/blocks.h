// A convolution as a matrix product whose rows are the result's positions: how it is cut into blocks, and where the
// rows of a tile find their input. Floats, narrow numbers and AMX all go by this.
#pragma once

#include "layer.h"

namespace engine {

struct BlockItem {
    Block block;
    int64_t row_block, group;
    int64_t panel, next_panel;  // the first of its own, and of the item after it
};

class Blocks {
public:
    struct Shape {
        int64_t rows;
        int64_t row_unit, most_units, width;  // a block has whole units of rows, and at most so many columns
        bool splits_weights;                  // threads share out the columns, as the weights outweigh the rows
    };

    // Cuts the work finely enough for the threads that it can keep busy, and adds it as a phase.
    void cut(const Geometry &geometry, const Shape &shape, double cost, Needs &needs);
    BlockItem at(int64_t item) const;
    int64_t most_rows() const { return divide_up(units_, row_blocks_) * row_unit_; }

private:
    struct Place {
        int64_t row_block, column_block;
    };

    Place locate(int64_t item) const;
    int64_t first_panel(int64_t column_block) const;

    int64_t rows_, outputs_, row_unit_, units_, row_blocks_;
    int64_t width_, blocks_in_group_, column_blocks_, column_parts_;
};

// For each tile of a block and each segment of the depth, where each row reads. Padding reads a row of `filler` bytes.
class RowPointers {
public:
    // Returns how many tiles a block may have.
    int64_t plan(const Geometry &geometry, int tile_rows);
    void reserve(const Geometry &geometry, int64_t tiles, Needs &needs);
    // Returns the row of padding, or null if no window can touch it.
    const float *prepare(const Task &task, uint8_t filler) const;
    const float **list(const Geometry &geometry, const Task &task, const float *padding, const Block &block) const;

    int64_t segments, depth;

private:
    void list_row(const Geometry &geometry, const float *source, const float *padding, const Position &at,
                  const float **entry) const;

    int tile_rows_;
    int64_t merged_taps_;  // along the last axis, where they lie side by side in the source
    bool keeps_positions_;
    int64_t padding_bytes_, padding_at_, table_at_;
};

}  // namespace engine
