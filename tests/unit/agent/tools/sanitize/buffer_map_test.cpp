#include "agent/tools/sanitize/buffer_map.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <ranges>

namespace cuwarden::agent::sanitize {
namespace {

using trace::MemoryKind;
using Range = std::pair<uint64_t, uint64_t>;

class BufferMapTest : public testing::Test {
 protected:
  Buffer add_buffer(uint64_t address, uint64_t size, uint64_t padding, MemoryKind kind = MemoryKind::device,
                    bool is_reused_silently = false) {
    const Buffer buffer{
        {.address = address, .size = size, .allocated_time = ++time_, .kind = kind}, padding, is_reused_silently};
    map_.add_buffer(buffer);
    return buffer;
  }

  void free_buffer(Buffer& buffer) {
    buffer.allocation.freed_time = ++time_;
    map_.free_buffer(buffer.allocation);
  }

  // Returns {0, 0} if `pointer` is in no buffer.
  Range find_range(uint64_t pointer, bool is_capturing = false) const {
    const code::Bounds bounds = map_.find_bounds(pointer, is_capturing).value_or(PointerBounds{}).bounds;
    return {bounds.begin, bounds.end};
  }

  std::vector<Range> list_poisoned_ranges() const {
    std::vector<Range> ranges;
    for (const auto& [begin, end] : map_.get_poisoned_ranges()) ranges.emplace_back(begin, end);
    return ranges;
  }

  BufferMap map_;
  uint64_t time_ = 0;
};

TEST_F(BufferMapTest, AddsOnlyDeferredTensorsThatAreStillLive) {
  add_buffer(1000, 4096, 0);
  Buffer replaced = add_buffer(1000, 100, 412, MemoryKind::tensor);
  free_buffer(replaced);
  Buffer kept{{.address = 1000, .size = 200, .kind = MemoryKind::tensor}, 312};
  Buffer dropped{{.address = 1512, .size = 8, .kind = MemoryKind::tensor}, 504};
  map_.defer_tensor(kept);
  map_.defer_tensor(dropped);
  free_buffer(dropped);
  map_.add_deferred_tensors();
  EXPECT_EQ(find_range(1000), Range(1000, 1200));
  EXPECT_EQ(find_range(1512), Range(1000, 5096));
  EXPECT_EQ(list_poisoned_ranges(), std::vector{Range(1200, 1512)});
}

TEST_F(BufferMapTest, AssignsEndPointerToBuffer) {
  add_buffer(1000, 100, 156);
  EXPECT_EQ(find_range(1100), Range(1000, 1100));
  EXPECT_TRUE(map_.find_bounds(1100, false).value().is_complete);
  EXPECT_FALSE(map_.find_bounds(1101, false).value().is_complete);
  EXPECT_FALSE(map_.find_bounds(1256, false));
}

TEST_F(BufferMapTest, AllowsBothBuffersAtUnpaddedBoundary) {
  add_buffer(1000, 100, 0);
  add_buffer(1100, 100, 0);
  EXPECT_EQ(find_range(1100), Range(1000, 1200));
  EXPECT_EQ(find_range(1101), Range(1100, 1200));
}

TEST_F(BufferMapTest, MergesAdjacentMappings) {
  add_buffer(1000, 100, 0, MemoryKind::mapped);
  Buffer middle = add_buffer(1100, 100, 0, MemoryKind::mapped);
  add_buffer(1200, 100, 0, MemoryKind::mapped);
  EXPECT_EQ(find_range(1150), Range(1000, 1300));
  EXPECT_FALSE(map_.find_bounds(1150, false).value().is_complete);
  free_buffer(middle);
  EXPECT_EQ(find_range(1050), Range(1000, 1100));
  EXPECT_TRUE(list_poisoned_ranges().empty());
}

TEST_F(BufferMapTest, IgnoresFreeRecordedAfterReallocation) {
  Buffer first = add_buffer(1000, 100, 0);
  add_buffer(1000, 200, 0);
  free_buffer(first);
  EXPECT_EQ(find_range(1000), Range(1000, 1200));
}

TEST_F(BufferMapTest, UsesPrivatePoolTensorOnlyDuringCapture) {
  add_buffer(1000, 1000, 0);
  add_buffer(1200, 100, 100, MemoryKind::tensor, true);
  EXPECT_EQ(find_range(1200, true), Range(1200, 1300));
  EXPECT_EQ(find_range(1200), Range(1000, 2000));
  EXPECT_TRUE(map_.find_bounds(1200, false).value().buffer.is_opaque_pool);
  EXPECT_TRUE(list_poisoned_ranges().empty());
}

TEST_F(BufferMapTest, TrustsGraphAllocationOnlyDuringCapture) {
  add_buffer(1000, 100, 0, MemoryKind::pool, true);
  EXPECT_TRUE(map_.find_bounds(1000, true).value().is_complete);
  EXPECT_FALSE(map_.find_bounds(1000, false).value().is_complete);
}

TEST_F(BufferMapTest, FindsPoisoningBufferOfEarlierLaunch) {
  Buffer first = add_buffer(1000, 100, 0);
  const uint64_t time_before_free = time_;
  free_buffer(first);
  const uint64_t time_after_free = time_;
  add_buffer(1000, 200, 0);
  EXPECT_FALSE(map_.find_poisoning_buffer(1050, 4, time_before_free));
  EXPECT_EQ(map_.find_poisoning_buffer(1050, 4, time_after_free).value().allocation.size, 100);
  EXPECT_FALSE(map_.find_poisoning_buffer(1050, 4, time_ + 1));
}

TEST_F(BufferMapTest, EvictsOldestFreedBuffers) {
  constexpr uint64_t kBufferCount = 5000;
  for (uint64_t index = 1; index <= kBufferCount; ++index) {
    Buffer buffer = add_buffer(index * 16, 8, 8);
    free_buffer(buffer);
  }
  EXPECT_LT(map_.get_poisoned_ranges().size(), kBufferCount);
  EXPECT_FALSE(map_.overlaps_freed_buffer(16, 8));
  EXPECT_TRUE(map_.overlaps_freed_buffer(kBufferCount * 16, 8));
}

TEST_F(BufferMapTest, ReportsRangesOmittedFromFullTable) {
  uint64_t address = 0;
  while (!map_.has_omitted_ranges() && address / 16 < code::kMaxPoisonTableSize) add_buffer(address += 16, 8, 8);
  EXPECT_TRUE(map_.has_omitted_ranges());
  EXPECT_LE(map_.get_poisoned_ranges().size() + 2, code::kMaxPoisonTableSize);
  add_buffer(address, 16, 0);
  EXPECT_FALSE(map_.has_omitted_ranges());
}

// The model is an unordered list of buffers. The parameter is the seed.
class BufferMapModelTest : public BufferMapTest, public testing::WithParamInterface<unsigned> {
 protected:
  static constexpr uint64_t kAddressCount = 256;

  static bool is_tensor(const Buffer& buffer) { return buffer.allocation.kind == MemoryKind::tensor; }
  static bool is_overlapping(const Buffer& buffer, uint64_t begin, uint64_t end) {
    return buffer.allocation.address < end && begin < buffer.get_padded_end();
  }

  uint64_t draw_number(uint64_t limit) { return random_() % limit; }

  const Buffer* find_in_model(uint64_t address, bool is_tensor_level) const {
    const auto found = std::ranges::find_if(model_, [&](const Buffer& buffer) {
      return is_tensor(buffer) == is_tensor_level && is_overlapping(buffer, address, address + 1);
    });
    return found != model_.end() ? &*found : nullptr;
  }

  void add_random_buffer(MemoryKind kind) {
    const uint64_t address = 1 + draw_number(kAddressCount), padding = draw_number(4);
    const uint64_t size = 1 + draw_number(kind == MemoryKind::tensor ? 8 : 40), end = address + size + padding;
    // A tensor lies within a live allocation.
    const Buffer* slab = find_in_model(address, false);
    if (kind == MemoryKind::tensor && (slab == nullptr || slab->is_freed() || end > slab->get_end())) return;
    std::erase_if(model_, [&](const Buffer& buffer) {
      return is_overlapping(buffer, address, end) && (is_tensor(buffer) || kind != MemoryKind::tensor);
    });
    model_.push_back(add_buffer(address, size, padding, kind));
  }

  void free_random_buffer() {
    Buffer& buffer = model_[draw_number(model_.size())];
    if (buffer.is_freed()) return;
    free_buffer(buffer);
    if (is_tensor(buffer)) return;
    const uint64_t begin = buffer.allocation.address, end = buffer.get_padded_end();
    std::erase_if(model_, [&](const Buffer& other) { return is_tensor(other) && is_overlapping(other, begin, end); });
  }

  void erase_random_freed_buffers() {
    const uint64_t address = draw_number(kAddressCount), size = 1 + draw_number(16);
    map_.erase_freed_buffers(address, size);
    std::erase_if(model_, [&](const Buffer& buffer) {
      return !is_tensor(buffer) && buffer.is_freed() && is_overlapping(buffer, address, address + size);
    });
  }

  std::vector<Range> list_expected_poisoned_ranges() const {
    std::vector<Range> ranges;
    for (const Buffer& buffer : model_) {
      const uint64_t begin = buffer.is_freed() ? buffer.allocation.address : buffer.get_end();
      if (begin != buffer.get_padded_end()) ranges.emplace_back(begin, buffer.get_padded_end());
    }
    std::ranges::sort(ranges);
    return ranges;
  }

  void check_address(uint64_t address) const {
    const Buffer* allocation = find_in_model(address, false);
    const Buffer* tensor = find_in_model(address, true);
    const Buffer* buffer = tensor != nullptr ? tensor : allocation;
    const auto bounds = map_.find_bounds(address, false);
    ASSERT_EQ(map_.find_live_allocation(address) != nullptr, allocation != nullptr && !allocation->is_freed());
    ASSERT_EQ(map_.overlaps_freed_buffer(address, 1), allocation != nullptr && allocation->is_freed());
    ASSERT_EQ(bounds.has_value(), buffer != nullptr);
    const bool is_poisoned = buffer != nullptr && (buffer->is_freed() || address >= buffer->get_end());
    ASSERT_EQ(map_.find_poisoning_buffer(address, 1, time_ + 1).has_value(), is_poisoned);
    if (!bounds) return;
    ASSERT_EQ(bounds->buffer.allocation.allocated_time, buffer->allocation.allocated_time);
    ASSERT_EQ(bounds->bounds.begin <= address && address < bounds->bounds.end, !is_poisoned);
  }

  std::mt19937_64 random_{GetParam()};
  std::vector<Buffer> model_;
};

TEST_P(BufferMapModelTest, MatchesBruteForceModel) {
  for (int step = 0; step < 300; ++step) {
    const uint64_t previous_version = map_.get_version();
    const std::vector<Range> previous_ranges = list_poisoned_ranges();
    const uint64_t choice = draw_number(10);
    if (choice < 2 || model_.empty()) {
      add_random_buffer(MemoryKind::device);
    } else if (choice < 7) {
      add_random_buffer(MemoryKind::tensor);
    } else if (choice < 9) {
      free_random_buffer();
    } else {
      erase_random_freed_buffers();
    }
    ASSERT_EQ(list_poisoned_ranges(), list_expected_poisoned_ranges()) << "step " << step;
    ASSERT_TRUE(list_poisoned_ranges() == previous_ranges || map_.get_version() != previous_version) << "step " << step;
    for (uint64_t address = 1; address < kAddressCount; ++address)
      ASSERT_NO_FATAL_FAILURE(check_address(address)) << "step " << step << ", address " << address;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, BufferMapModelTest, testing::Range(1U, 9U));

}  // namespace
}  // namespace cuwarden::agent::sanitize
