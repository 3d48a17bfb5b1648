// The files through which a Slurm submitter and its tasks communicate.
#pragma once

#include <string>
#include <vector>

#include "batch/store/state_directory.h"

namespace cuwarden::batch {

// One job array. `name` is also its Slurm job name, which identifies it even if the submitter never received its ID.
struct JobArray {
  StateDirectory state_directory;
  std::string name;

  static std::vector<JobArray> list_arrays(const StateDirectory& state_directory);

  // Written before sbatch runs.
  fs::path get_assignments_path() const { return state_directory.get_submission_directory() / (name + ".orders"); }
  // Holds an ArrayLocation once Slurm has accepted the array.
  fs::path get_location_path() const { return state_directory.get_submission_directory() / (name + ".accepted"); }
  fs::path get_journal_path(size_t task_index) const;
  // Receives Slurm's own messages.
  fs::path get_output_path() const { return state_directory.get_log_directory() / (name + ".log"); }
};

}  // namespace cuwarden::batch
