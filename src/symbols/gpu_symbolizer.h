// Resolves addresses in GPU code to source lines and inlined calls.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "symbols/frame.h"

namespace cuwarden::symbols {

class GpuSymbolizer {
 public:
  // `cubin` is relocated to its functions' load addresses, as in a core dump.
  explicit GpuSymbolizer(std::span<const std::byte> cubin);
  ~GpuSymbolizer();

  // `symbol` names the function that contains `address`. Without line information, it is the only frame.
  std::vector<Frame> resolve_frames(uint64_t address, std::string_view symbol);

 private:
  struct DebugTables;
  std::unique_ptr<DebugTables> tables_;
};

}  // namespace cuwarden::symbols
