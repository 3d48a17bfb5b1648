#include "supervise/process/log.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

#include "base/text.h"

namespace cuwarden::supervise {

void print_to_stderr(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(STDERR_FILENO, text.data(), text.size()));
    // The job shares this stream, and may have made it non-blocking.
    pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
    if (count >= 0)
      text.remove_prefix(count);
    else if (errno != EAGAIN || poll(&stream, 1, 1000) <= 0)
      return;
  }
}

void log_message(std::string_view line) { print_to_stderr("cuwarden: " + escape_control_characters(line) + "\n"); }

}  // namespace cuwarden::supervise
