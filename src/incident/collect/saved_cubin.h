#pragma once

#include <filesystem>
#include <optional>

#include "code/container/cubin.h"
#include "symbols/gpu_symbolizer.h"
#include "trace/records.h"

namespace cuwarden::incident {

// The line table of the cubin that the agent saved for `kernel`, next to `trace_path`.
class SavedCubin {
 public:
  SavedCubin(const std::filesystem::path& trace_path, trace::Id kernel);

  // Returns no frames if the cubin is missing or malformed.
  std::vector<symbols::Frame> resolve_frames(uint32_t section, uint64_t offset);

 private:
  std::vector<std::byte> image_;           // with synthetic addresses
  std::vector<code::Function> functions_;  // this and `symbolizer_` refer to `image_`
  std::optional<symbols::GpuSymbolizer> symbolizer_;
};

}  // namespace cuwarden::incident
