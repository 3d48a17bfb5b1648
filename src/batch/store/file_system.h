// Queries and flushes of the file systems that hold a batch's results.
#pragma once

#include <array>
#include <expected>
#include <string>

#include "base/files.h"

namespace cuwarden::batch {

// False for a network file system, and for any type that is not known to be local.
bool is_on_local_disk(const fs::path& path);

// True if the file system of `path` is writable, but has almost no free blocks or no free inodes.
bool is_disk_full(const fs::path& path);

// Flushes the file systems of the working directory and the state directory. Keep it open while jobs run: syncfs(2)
// reports a write-back error to each descriptor that was open at the time, but only to the first of those opened later.
class ResultSyncer {
 public:
  explicit ResultSyncer(const fs::path& state_directory);

  // Fails with a description of the write-back error since the last call.
  std::expected<void, std::string> sync_results() const;

 private:
  std::array<Fd, 2> descriptors_;
};

}  // namespace cuwarden::batch
