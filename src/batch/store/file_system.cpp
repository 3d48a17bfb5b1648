#include "batch/store/file_system.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <format>

namespace cuwarden::batch {
namespace {

constexpr uint64_t kMinFreeBytes = 256 << 10;
constexpr uint32_t kZfsMagic = 0x2fc12fc1;
constexpr uint32_t kXfsMagic = 0x58465342;
constexpr std::array<uint32_t, 7> kLocalFileSystemTypes = {
    EXT4_SUPER_MAGIC, kXfsMagic, BTRFS_SUPER_MAGIC, kZfsMagic, F2FS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC};

}  // namespace

bool is_on_local_disk(const fs::path& path) {
  struct statfs info{};
  return statfs(path.c_str(), &info) == 0 &&
         std::ranges::contains(kLocalFileSystemTypes, static_cast<uint32_t>(info.f_type));
}

bool is_disk_full(const fs::path& path) {
  struct statvfs info{};
  if (statvfs(path.c_str(), &info) != 0 || (info.f_flag & ST_RDONLY) != 0) return false;
  const uint64_t free_blocks = geteuid() == 0 ? info.f_bfree : info.f_bavail;
  return (info.f_blocks != 0 && free_blocks * info.f_frsize < kMinFreeBytes) ||
         (info.f_files != 0 && info.f_ffree == 0);
}

ResultSyncer::ResultSyncer(const fs::path& state_directory)
    : descriptors_{Fd(open(".", O_RDONLY | O_CLOEXEC)), Fd(open(state_directory.c_str(), O_RDONLY | O_CLOEXEC))} {}

std::expected<void, std::string> ResultSyncer::sync_results() const {
  std::expected<void, std::string> result;
  for (size_t index = 0; index < descriptors_.size(); ++index) {
    // Any other errno means that the call is unavailable, not that data was lost.
    if (syncfs(descriptors_[index].get()) == 0 || (errno != EIO && errno != ENOSPC && errno != EDQUOT)) continue;
    result = std::unexpected(std::format("its output may be incomplete: syncfs on {} failed: {}",
                                         index == 0 ? "the working directory" : "the state directory",
                                         std::strerror(errno)));
  }
  return result;
}

}  // namespace cuwarden::batch
