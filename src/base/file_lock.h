// Advisory locks on whole files. Both kinds belong to the open file description: children inherit them, and they are
// released when its last descriptor is closed. The kinds do not exclude each other, so each file always uses the same.
#pragma once

#include <expected>
#include <system_error>

#include "base/files.h"

namespace cuwarden {

enum class LockMode { exclusive, shared };

// flock() locks, which also work on directories and read-only descriptors. Both return false and set errno on failure.
bool acquire_flock(const Fd& file);  // exclusive; blocks
bool try_acquire_flock(const Fd& file, LockMode mode = LockMode::exclusive);

// Takes an exclusive fcntl() lock, which holds across NFS, Lustre and GPFS clients. Returns false if it is held by
// another description, and an error if, for example, the file system has no locks.
std::expected<bool, std::error_code> try_acquire_ofd_lock(const Fd& file);

// Tests for a lock of try_acquire_ofd_lock(), without taking it. A missing file is unlocked. Throws std::system_error.
bool is_file_locked(const fs::path& path);

}  // namespace cuwarden
