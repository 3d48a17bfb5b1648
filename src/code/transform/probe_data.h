// The data that probes exchange with the host.
#pragma once

#include <array>
#include <cstdint>

namespace cuwarden::code {

// The start of the parameter that is added to an instrumented kernel. A Bounds follows for each BoundsSource, and then
// one for each GroupRange. No array that these addresses lead to crosses a multiple of 4 GiB.
struct alignas(16) ProbeParameters {
  uint64_t site_counters;     // uint32_t[]: how many invalid accesses each site has made
  uint64_t record_counter;    // uint32_t: how many records have been claimed
  uint64_t records;           // ProbeRecord[kProbeRecordCount], in host memory
  uint64_t table_descriptor;  // the result of make_table_descriptor()
  uint64_t launch_id;
  uint32_t shared_end;      // of the block's static and dynamic shared memory
  uint32_t fill_stride;     // kFillWidth times the block's threads
  uint32_t block_width;     // in threads
  uint32_t block_area;      // its width times its height
  uint32_t isolated_words;  // kAllWords if an integer that has the fill pattern counts when its neighbors do not, or 0
};
inline constexpr uint32_t kFillWidth = 16;
inline constexpr uint32_t kAllWords = 0xf;  // of 16 bytes

// Those of a source whose buffer is not certain have kUncertainBounds as `begin`.
struct Bounds {
  uint64_t begin;
  uint64_t end;
};
inline constexpr uint64_t kUncertainBounds = UINT64_MAX;

// A poison table lists the Bounds that no access may touch, sorted and disjoint. Its size is a power of 2, from 2 to
// kMaxPoisonTableSize. The first entry ends at kMinValidAddress, and its `begin` is not read. At least one entry at the
// end is unused, and begins at kMaxValidAddress. Neither limit overflows when an instruction's offset is added.
inline constexpr uint64_t kMinValidAddress = 1 << 24;
inline constexpr uint64_t kMaxValidAddress = uint64_t{1} << 62;
inline constexpr uint32_t kMaxPoisonTableSize = 1 << 16;

// Addresses in shared memory and on the stack have 24 bits. Above them is the rank of a block in its cluster.
inline constexpr uint32_t kWindowMask = 0xffffff;

// The table's address, with half of its size in the highest 16 bits.
constexpr uint64_t make_table_descriptor(uint64_t address, uint64_t size) { return address | size / 2 << 48; }

// Names an access in a record, and in the register that passes it to the checking routine.
struct SiteWord {
  static constexpr unsigned kWidthBits = 6, kSourceBits = 8;
  static constexpr uint32_t kWidthMask = (1 << kWidthBits) - 1;
  static constexpr uint32_t kMaxSourceCount = 1 << kSourceBits;
  static constexpr uint32_t kMaxSiteCount = 1 << (32 - kWidthBits - kSourceBits);

  uint32_t width : kWidthBits;  // in bytes; 0 in a lane that makes no access
  // For a bounds check, the index of the source. For a check of the fill pattern, a mask of the words to test, with
  // kAllWords above it if they need no neighbor; a record then has the mask of those that matched.
  uint32_t source : kSourceBits;
  uint32_t site : 32 - kWidthBits - kSourceBits;
};

// A site writes one record, at the invalid access that finds its counter at 0. The records form a ring.
struct alignas(64) ProbeRecord {
  uint32_t stamp;  // 1 plus the number of records before it; written last
  SiteWord site;
  uint64_t address;  // in shared memory and on the stack, only the lowest 24 bits count
  uint64_t launch_id;
  std::array<uint32_t, 3> thread, block;
};
// Replaces the upper half of a generic address in shared memory.
inline constexpr uint32_t kSharedAddressTag = UINT32_MAX;
inline constexpr uint32_t kProbeRecordCount = 4096;

static_assert(sizeof(ProbeRecord) == 64 && sizeof(SiteWord) == 4 && sizeof(Bounds) == 16);

}  // namespace cuwarden::code
