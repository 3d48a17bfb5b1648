// Partitions a grid. A wave is as many blocks as the GPU runs at once, and takes about as long as one of them.
#pragma once

#include <algorithm>

#include "trace/records.h"

namespace cuwarden::agent::slice {

struct Box {
  Dim3 origin{};
  Dim3 size{};
};

constexpr uint64_t get_volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }
constexpr uint64_t count_waves(uint64_t blocks, uint64_t wave_size) { return (blocks + wave_size - 1) / wave_size; }

// The largest box of at most `limit` blocks that follows, in the GPU's own order, the first `queued_block_count`: part
// of a row, whole rows of one plane, or whole planes.
constexpr Box get_next_box(const Dim3& grid, uint64_t queued_block_count, uint64_t limit) {
  Box box{.size = {1, 1, 1}};
  bool is_full_extent = true;  // in the dimensions so far
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    box.origin[axis] = queued_block_count % grid[axis];
    if (is_full_extent) box.size[axis] = std::clamp<uint64_t>(limit, 1, grid[axis] - box.origin[axis]);
    is_full_extent &= box.size[axis] == grid[axis];
    queued_block_count /= grid[axis];
    limit /= grid[axis];
  }
  return box;
}

// The first blocks do not predict the rest reliably. With this limit, blocks under a 48th of the budget keep a slice
// under twice the budget whatever was measured, while the gaps between slices cost little even if blocks are tiny.
inline constexpr uint64_t kMaxWaves = 96;

constexpr uint64_t get_waves_per_slice(uint64_t budget, uint64_t wave_time) {
  return std::clamp<uint64_t>(budget / 10 * 9 / std::max<uint64_t>(wave_time, 1), 1, kMaxWaves);
}

// The same for a kernel whose slices each start the blocks before them too, only for those to exit. Up to the budget,
// slices grow until all of that costs about one budget.
constexpr uint64_t get_waves_per_padded_slice(uint64_t budget, uint64_t wave_time, uint64_t blocks,
                                              uint64_t wave_size) {
  constexpr uint64_t kSkippedBlockNanoseconds = 2;
  const uint64_t max_slice_count = std::max<uint64_t>(budget / (blocks / 2 * kSkippedBlockNanoseconds + 1), 1);
  const uint64_t max_waves = budget / 10 * 9 / std::max<uint64_t>(wave_time, 1);
  return std::max(get_waves_per_slice(budget, wave_time),
                  std::min(count_waves(blocks, wave_size) / max_slice_count, max_waves));
}

}  // namespace cuwarden::agent::slice
