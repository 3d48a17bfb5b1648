#include "supervise/process/inherited_descriptors.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/files.h"

namespace cuwarden::supervise {

void reserve_standard_streams() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

void release_inherited_descriptors() {
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const fs::path& link : list_directory("/proc/self/fd")) {
    const int fd = std::stoi(link.filename());
    if (fd != STDERR_FILENO && fcntl(fd, F_GETFD) == 0) dup3(null.get(), fd, O_CLOEXEC);
  }
}

}  // namespace cuwarden::supervise
