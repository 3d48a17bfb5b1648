#include <unistd.h>

#include <memory>

#include "base/exit_status.h"
#include "cli/command.h"
#include "gpu/health/helper_server.h"

namespace cuwarden::cli {
namespace {

Action declare_gpu_helper(CLI::App& options) {
  const auto request = std::make_shared<std::string>();
  options.add_option("job", *request)->required();
  return [request]() -> int {
    gpu::serve_query(*request);
    _exit(0);  // the driver's exit handlers take time, and can hang
  };
}

const Registration kGpuHelper({gpu::kHelperCommand, "", kExitUsageError, kExitUnknown, declare_gpu_helper});

}  // namespace
}  // namespace cuwarden::cli
