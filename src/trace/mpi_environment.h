// The environment variables by which MPI launchers, Slurm and torchrun identify the ranks of a parallel job.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace cuwarden::trace {

// Returns true if an MPI launcher started this process as one of several ranks.
bool is_mpi_rank();

// Returns the rank in `environment`, a list of NAME=VALUE entries.
std::optional<int> find_rank(std::span<const std::string> environment);

// One task of a parallel launch by srun or mpirun.
struct LaunchRank {
  std::string launch_id;  // the same for all tasks of the launch
  std::string rank;
};

// Of this process.
std::optional<LaunchRank> get_launch_rank();

}  // namespace cuwarden::trace
