#include "vector.h"

namespace engine::ISA {

void fill(Kernels &kernels) {
    kernels.lanes = kLanes;
    kernels.tile_rows = kTileRows;
    kernels.tile_columns = kTileColumns;
    for (const auto add :
         {add_along_axis, add_blocked, add_depthwise, add_finish, add_loops, add_matrices, add_narrow_tiles,
          add_queries, add_thin, add_tiles, add_transposes, add_windows, add_winograd}) {
        add(kernels);
    }
}

}  // namespace engine::ISA
