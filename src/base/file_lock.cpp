#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

namespace cuwarden {

bool acquire_flock(const Fd& file) { return TEMP_FAILURE_RETRY(flock(file.get(), LOCK_EX)) == 0; }

bool try_acquire_flock(const Fd& file, LockMode mode) {
  return flock(file.get(), (mode == LockMode::exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0;
}

std::expected<bool, std::error_code> try_acquire_ofd_lock(const Fd& file) {
  struct flock file_lock = {.l_type = F_WRLCK};
  if (fcntl(file.get(), F_OFD_SETLK, &file_lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  return std::unexpected(std::error_code(errno, std::generic_category()));
}

bool is_file_locked(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return false;
  struct flock file_lock = {.l_type = F_WRLCK};
  if (!file || fcntl(file.get(), F_OFD_GETLK, &file_lock) != 0)
    throw_errno("cannot check the lock on " + path.string());
  return file_lock.l_type != F_UNLCK;
}

}  // namespace cuwarden
