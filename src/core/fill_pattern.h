// What --sanitize=uninit fills new memory with. A load that finds it reads memory that nothing has written.
#pragma once

#include <cstdint>

namespace cuwarden {

// It is a NaN as FP16, BF16, FP32 and FP64, which no arithmetic produces from other values.
inline constexpr uint16_t kUninitializedHalf = 0x7ff5;
inline constexpr uint32_t kUninitializedWord = kUninitializedHalf * 0x10001U;

}  // namespace cuwarden
