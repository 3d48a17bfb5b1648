#include "supervise/inspect.h"

#include <climits>
#include <format>

#include "base/exit_status.h"
#include "base/print.h"
#include "base/secrets.h"
#include "base/text.h"
#include "cli/command.h"

namespace cuwarden::cli {
namespace {

std::string format_job_title(const supervise::RunningJob& job) {
  std::string title = std::format("job {}:", job.owner_pid);
  for (const std::string& argument : mask_secrets(job.command))
    title += " " + escape_control_characters(quote_for_shell(argument));
  return title;
}

Action declare_inspect(CLI::App& app) {
  const CLI::Option* pid = app.add_option("PID", "Any process of the job; the default is all of your jobs")
                               ->check(CLI::Range(1, INT_MAX).description(""));
  const CLI::Option* dump =
      app.add_flag("--dump")->description("Dump the running kernel to show where its threads are. Terminates the job");
  return [pid, dump] {
    const auto jobs = supervise::find_jobs(*pid ? std::optional(pid->as<pid_t>()) : std::nullopt);
    if (*dump && jobs.size() > 1) {
      for (const auto& job : jobs) print_formatted(stderr, "{}\n", format_job_title(job));
      throw std::runtime_error(
          "--dump terminates a job, and there are several. Select one: cuwarden inspect PID --dump");
    }
    for (const auto& job : jobs) {
      print_formatted("{}{}\n{}", &job == &jobs.front() ? "" : "\n", format_job_title(job),
                      *dump ? dump_and_terminate_job(job) : inspect_job(job));
    }
    return 0;
  };
}

const Registration kInspect({"inspect", "Show what a supervised job is doing now", kExitUsageError, kExitFailure,
                             declare_inspect});

}  // namespace
}  // namespace cuwarden::cli
