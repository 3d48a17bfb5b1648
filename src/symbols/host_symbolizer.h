// Resolves addresses in host programs and libraries to functions and lines. Reads only local files, never debuginfod.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "symbols/frame.h"

namespace cuwarden::symbols {

// Caches open files, so use one instance for all addresses.
class HostSymbolizer {
 public:
  HostSymbolizer();
  ~HostSymbolizer();

  // `address` is a link-time address: the runtime address minus the load bias. Subtract 1 from a return address. The
  // result is empty if `file` is missing or unreadable, or no symbol contains `address`.
  std::vector<Frame> resolve_frames(const std::filesystem::path& file, uint64_t address);

 private:
  class ObjectFile;
  std::map<std::filesystem::path, std::unique_ptr<ObjectFile>> files_;
};

}  // namespace cuwarden::symbols
