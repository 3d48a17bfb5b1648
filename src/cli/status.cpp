#include <memory>

#include "base/exit_status.h"
#include "base/print.h"
#include "cli/command.h"
#include "cli/duration_option.h"
#include "gpu/health/system_status.h"

namespace cuwarden::cli {
namespace {

struct StatusArguments {
  bool json = false;
  std::chrono::nanoseconds timeout = std::chrono::seconds(20);
};

Action declare_status(CLI::App& options) {
  const auto arguments = std::make_shared<StatusArguments>();
  options.add_flag("--json", arguments->json, "Print JSON");
  add_duration_option(options, "--timeout", arguments->timeout, "Timeout for driver queries (default 20s)");
  return [arguments] {
    const gpu::SystemStatus system_status = gpu::collect_system_status(arguments->timeout);
    print_formatted("{}", arguments->json ? format_status_json(system_status) : format_status_text(system_status));
    return get_exit_status(system_status.get_health());
  };
}

const Registration kStatus({"status", "Show each GPU's health, recent errors and processes", kExitUsageError,
                            kExitUnknown, declare_status});

}  // namespace
}  // namespace cuwarden::cli
