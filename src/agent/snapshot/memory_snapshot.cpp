#include "agent/snapshot/memory_snapshot.h"

#include <set>

#include "agent/snapshot/snapshot_error.h"

namespace cuwarden::agent {
namespace {

constexpr uint64_t kChunkBytes = 256 << 10;
constexpr uint64_t kMaxPointerScanBytes = 256 * trace::kMiB;  // the host reads these

// Splits at aligned addresses, so that no word spans two chunks of a region.
std::vector<Chunk> split_into_chunks(const std::vector<Region>& regions) {
  std::vector<Chunk> chunks;
  for (const AddressInterval& region : regions) {
    for (uint64_t offset = region.begin; offset < region.end; offset = chunks.back().bytes.end) {
      chunks.push_back({{offset, std::min(region.end, (offset / kChunkBytes + 1) * kChunkBytes)}, region});
    }
  }
  return chunks;
}

// Calls `visit(first, bytes)` for each run of `selected` chunks that are contiguous in one region.
void for_each_run(const std::vector<Chunk>& all_chunks, const ChunkIndices& selected, const auto& visit) {
  for (size_t first = 0, end = 0; first < selected.size(); first = end) {
    const Chunk& head = all_chunks[selected[first]];
    for (end = first + 1; end < selected.size() && selected[end] == selected[end - 1] + 1; ++end) {
      if (all_chunks[selected[end]].region.begin != head.region.begin) break;
    }
    visit(selected[first], AddressInterval{head.bytes.begin, all_chunks[selected[end - 1]].bytes.end});
  }
}

std::vector<uint64_t> compute_offsets(const std::vector<Chunk>& all_chunks, const ChunkIndices& selected) {
  constexpr uint64_t kAlignment = 256;  // a copy is fastest between addresses of equal alignment
  std::vector<uint64_t> offsets;
  uint64_t total = 0;
  for (const uint32_t index : selected) {
    total += (all_chunks[index].bytes.begin - total) % kAlignment;
    offsets.push_back(std::exchange(total, total + all_chunks[index].bytes.size()));
  }
  offsets.push_back(total);
  return offsets;
}

Checksums extract_checksums(const std::vector<ChunkChecksum>& found) {
  Checksums checksums(found.size());
  std::ranges::transform(found, checksums.begin(), &ChunkChecksum::checksum);
  return checksums;
}

}  // namespace

ChunkIndices list_differing_chunks(const Checksums& a, const Checksums& b) {
  ChunkIndices chunks;
  for (uint32_t index = 0; index < a.size(); ++index) {
    if (a[index] != b[index]) chunks.push_back(index);
  }
  return chunks;
}

ChunkCopy::ChunkCopy(StreamExecutor& executor, const std::vector<Chunk>& all_chunks, ChunkIndices selected)
    : selected_(std::move(selected)),
      offsets_(compute_offsets(all_chunks, selected_)),
      buffer_(executor.context, offsets_.back()) {
  try {
    for_each_run(all_chunks, selected_, [&](uint32_t first, AddressInterval run) {
      executor.copy_on_device(*get_saved_address(first), run.begin, run.size());
    });
  } catch (const SnapshotError&) {
    executor.wait_for_stream(kNoTimeout);  // for the copies already queued, before their target is unmapped
    throw;
  }
  executor.wait_for_stream(kNoTimeout);
}

std::optional<uint64_t> ChunkCopy::get_saved_address(uint32_t chunk) const {
  const auto found = std::ranges::lower_bound(selected_, chunk);
  if (found == selected_.end() || *found != chunk) return std::nullopt;
  return buffer_.get_address() + offsets_[found - selected_.begin()];
}

MemorySnapshot::MemorySnapshot(StreamExecutor& executor, const MemoryMap& map, const std::vector<const Region*>& roots)
    : executor_(executor),
      chunks_(split_into_chunks(map.list_writable_regions())),
      ranges_(map.list_all_ranges()),
      tables_(executor.context,
              chunks_.size() * (sizeof(Chunk) + sizeof(ChunkChecksum)) + ranges_.size() * sizeof(AddressInterval)) {
  executor.copy_to_device(tables_.get_address(), std::as_bytes(std::span(chunks_)));
  executor.copy_to_device(tables_.get_address() + chunks_.size() * sizeof(Chunk), std::as_bytes(std::span(ranges_)));
  executor.wait_for_stream(kNoTimeout);
  const std::vector<ChunkChecksum> found = checksum_chunks(ranges_.size());
  checksums_ = extract_checksums(found);
  saved_chunks_.emplace(executor, chunks_, find_reachable_chunks(map, roots, found));
}

std::vector<ChunkChecksum> MemorySnapshot::checksum_chunks(uint32_t range_count) {
  const uint64_t ranges = tables_.get_address() + chunks_.size() * sizeof(Chunk);
  return executor_.checksum_chunks(tables_.get_address(), chunks_.size(),
                                   ranges + ranges_.size() * sizeof(AddressInterval), ranges, range_count);
}

Checksums MemorySnapshot::compute_checksums() { return extract_checksums(checksum_chunks(0)); }

ChunkIndices MemorySnapshot::find_reachable_chunks(const MemoryMap& map, std::vector<const Region*> pending,
                                                   const std::vector<ChunkChecksum>& found) {
  std::set<const Region*> seen(pending.begin(), pending.end());
  pending.assign(seen.begin(), seen.end());
  ChunkIndices reached;
  uint64_t bytes_read = 0;
  while (!pending.empty()) {
    const uint64_t begin = pending.back()->begin;
    pending.pop_back();
    auto chunk = std::ranges::lower_bound(chunks_, begin, {}, [](const Chunk& it) { return it.region.begin; });
    for (; chunk != chunks_.end() && chunk->region.begin == begin; ++chunk) {
      reached.push_back(chunk - chunks_.begin());
      const uint64_t first_word = (chunk->bytes.begin + 7) / 8;
      if (found[reached.back()].has_pointers == 0 || first_word >= chunk->bytes.end / 8) continue;
      throw_if((bytes_read += chunk->bytes.size()) > kMaxPointerScanBytes, SkipReason::insufficient_memory);
      std::vector<uint64_t> words(chunk->bytes.end / 8 - first_word);
      executor_.copy_to_host(std::as_writable_bytes(std::span(words)), first_word * 8);
      for (const uint64_t word : words) {
        const Region* target = map.find_region(word);
        if (target != nullptr && seen.insert(target).second) pending.push_back(target);
      }
    }
  }
  std::ranges::sort(reached);
  return reached;
}

ChunkIndices MemorySnapshot::list_changed_chunks(const Checksums& checksums) const {
  ChunkIndices changed = list_differing_chunks(checksums_, checksums);
  for (const uint32_t chunk : changed)
    throw_if(!saved_chunks_->get_saved_address(chunk), SkipReason::unreachable_memory);
  return changed;
}

void MemorySnapshot::restore_chunks(const ChunkIndices& changed) {
  for_each_run(chunks_, changed, [&](uint32_t first, AddressInterval run) {
    executor_.copy_on_device(run.begin, get_saved_address(first), run.size());
  });
  executor_.wait_for_stream(kNoTimeout);
}

}  // namespace cuwarden::agent
