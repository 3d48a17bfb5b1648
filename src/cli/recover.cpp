#include "recover/recover.h"

#include <cstdio>
#include <format>
#include <memory>
#include <stdexcept>

#include "base/exit_status.h"
#include "base/print.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/duration_option.h"
#include "gpu/health/health_cache.h"

namespace cuwarden::cli {
namespace {

struct RecoverArguments {
  std::string gpu;
  bool clear = false;
  recover::RecoveryOptions recovery_options;
};

// Must not throw: a closed terminal must not interrupt a recovery while a service is stopped.
void print_line(std::string_view line) {
  std::fputs(std::format("{}\n", line).c_str(), stdout);
  std::fflush(stdout);
}

int clear_quarantines(const RecoverArguments& arguments) {
  // Stores the faults that only the kernel log has, so that they are cleared too.
  const gpu::HealthReport health = gpu::update_health(arguments.recovery_options.timeout);
  const std::vector<gpu::Gpu>& gpus = health.inventory.gpus;
  if (gpus.empty()) throw std::runtime_error("no GPU could be listed. See why with: cuwarden status");
  int status = 0;
  for (const gpu::Gpu& gpu : arguments.gpu.empty() ? gpus : std::vector{find_gpu(gpus, arguments.gpu)}) {
    const bool was_cleared = !gpu.uuid.empty() && gpu::clear_quarantine(gpu.uuid);
    const std::vector<std::string> current_faults = gpu::assess_health(gpu, {}, {}, {}).faults;
    if (current_faults.empty()) {
      print_line(format_gpu_label(gpu) + (was_cleared ? " is no longer quarantined." : " was not quarantined."));
    } else {
      print_line(std::format("{} stays quarantined, because {}.", format_gpu_label(gpu), current_faults.front()));
      status = kExitFaulty;
    }
  }
  gpu::invalidate_health_cache();
  return status;
}

int run_recovery(const RecoverArguments& arguments) {
  try {
    if (arguments.clear) return clear_quarantines(arguments);
    const recover::Outcome outcome = recover::recover_gpu(arguments.gpu, arguments.recovery_options, print_line);
    return outcome == recover::Outcome::faulty ? kExitFaulty : outcome == recover::Outcome::unknown ? kExitUnknown : 0;
  } catch (const std::invalid_argument& error) {
    print_formatted(stderr, "cuwarden: {}\n", escape_control_characters(error.what()));
    return kExitUsageError;
  }
}

Action declare_recover(CLI::App& options) {
  const auto arguments = std::make_shared<RecoverArguments>();
  recover::RecoveryOptions& recovery_options = arguments->recovery_options;
  options.add_option("--gpu", arguments->gpu, "Index, UUID or PCI address (default: the unhealthy GPUs, else all)")
      ->type_name("ID")
      ->check(validate_nonempty);
  auto* yes = options.add_flag("--yes", recovery_options.execute, "Execute the plan");
  options.add_flag("--end-others", recovery_options.allow_other_users,
                   "Allow steps that terminate other users' processes or stop services");
  options.add_flag("--all-gpus", recovery_options.allow_other_gpus, "Allow steps that interrupt the other GPUs");
  options.add_flag("--clear", arguments->clear, "Only clear the quarantine, without a test")->excludes(yes);
  add_duration_option(options, "--timeout", recovery_options.timeout, "Timeout for each command (default 90s)");
  return [arguments] { return run_recovery(*arguments); };
}

const Registration kRecover({"recover", "Plan, or with --yes execute, the least disruptive recovery of a GPU",
                             kExitUsageError, kExitUnknown, declare_recover});

}  // namespace
}  // namespace cuwarden::cli
