#include "supervise/attach.h"

#include <fcntl.h>
#include <unistd.h>

#include <climits>

#include <format>

#include "base/files.h"
#include "cli/run_options.h"

namespace cuwarden::cli {
namespace {

Action declare_adopt(CLI::App& app) {
  const auto job = std::make_shared<supervise::Options>();
  const CLI::Option* pid = app.add_option("PID")->required()->check(CLI::PositiveNumber);
  declare_run_options(app, *job);
  app.add_option("--out")->each([job](const std::string& directory) { job->output_directory = directory; });
  app.add_option("--event-fd", job->event_fd)->check(CLI::Range(STDERR_FILENO + 1, INT_MAX));
  const CLI::Option* detach = app.add_flag("--detach");
  const CLI::Option* shared_out = app.add_flag("--shared-out");
  return [job, pid, detach, shared_out] {
    // Otherwise release_inherited_descriptors() would replace it.
    if (job->event_fd >= 0 && fcntl(job->event_fd, F_SETFD, FD_CLOEXEC) != 0) {
      throw_errno(std::format("cannot use --event-fd {}", job->event_fd));
    }
    // Ray kills a worker's children when it exits, possibly before the report is written.
    if (*detach) {
      const pid_t child = fork();
      if (child < 0) throw_errno("cannot start the monitor");
      if (child > 0) return 0;
      write_all(STDOUT_FILENO, std::format("{}\n", getpid()), "standard output");
    }
    supervise::attach_to_process(pid->as<pid_t>(), *job, shared_out->count() > 0);
    return 0;
  };
}

const Registration kAdopt({"adopt", "", supervise::kExitInternalError, supervise::kExitInternalError, declare_adopt});

}  // namespace
}  // namespace cuwarden::cli
