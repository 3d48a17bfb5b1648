#include "trace/mpi_environment.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/environment.h"

namespace cuwarden::trace {
namespace {

// A member is null if that variable is not used.
struct LauncherVariables {
  const char* rank;
  const char* mpi_world_size;
};

constexpr LauncherVariables kOpenMpi{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"};
constexpr LauncherVariables kPmix{"PMIX_RANK", nullptr};
constexpr LauncherVariables kLaunchers[] = {                    // in order of precedence
                                            {"RANK", nullptr},  // torchrun
                                            kOpenMpi,
                                            {"PMI_RANK", "PMI_SIZE"},          // MPICH, Intel MPI
                                            {nullptr, "MV2_COMM_WORLD_SIZE"},  // MVAPICH
                                            kPmix};

// Returns 0 if the variable is unset. Does not allocate, because the agent calls it after a fault.
long get_integer_variable(const char* name) {
  const char* value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr ? std::strtol(value, nullptr, 10) : 0;
}

}  // namespace

bool is_mpi_rank() {
  const auto has_several_ranks = [](const LauncherVariables& launcher) {
    return get_integer_variable(launcher.mpi_world_size) > 1;
  };
  // PMIx gives no job size.
  return std::ranges::any_of(kLaunchers, has_several_ranks) ||
         (std::getenv(kPmix.rank) != nullptr && std::getenv(kOpenMpi.mpi_world_size) == nullptr);
}

std::optional<int> find_rank(std::span<const std::string> environment) {
  for (const LauncherVariables& launcher : kLaunchers) {
    if (launcher.rank == nullptr) continue;
    const std::string prefix = std::string(launcher.rank) + '=';
    for (const std::string& entry : environment) {
      if (entry.starts_with(prefix) && std::isdigit(entry[prefix.size()] & 0xff) != 0) {
        return std::strtol(entry.c_str() + prefix.size(), nullptr, 10);
      }
    }
  }
  return std::nullopt;
}

std::optional<LaunchRank> get_launch_rank() {
  if (!get_environment_variable(kPmix.rank).empty()) {
    return LaunchRank{get_environment_variable("PMIX_NAMESPACE"), std::to_string(get_integer_variable(kPmix.rank))};
  }
  if (get_integer_variable("SLURM_STEP_NUM_TASKS") < 2) return std::nullopt;
  return LaunchRank{get_environment_variable("SLURM_JOB_ID") + "." + get_environment_variable("SLURM_STEP_ID"),
                    std::to_string(get_integer_variable("SLURM_PROCID"))};
}

}  // namespace cuwarden::trace
