// Any CPU: vectors of 16 bytes in the compiler's own notation.
#pragma once

#define BEGIN_TARGET
#define END_TARGET

namespace engine::portable {
constexpr int kLanes = 4;
constexpr int kTileRows = 3;
constexpr int kTileColumns = kPanel;
}  // namespace engine::portable

#include "defaults.h"
