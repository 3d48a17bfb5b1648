// Wrappers for Slurm's commands.
#pragma once

#include <expected>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "batch/store/job_array.h"

namespace cuwarden::batch {

// Identifies an array in Slurm.
struct ArrayLocation {
  std::string id;        // empty until sbatch or squeue has reported it
  std::string clusters;  // a value for --clusters; empty for the local cluster

  // Parses the output of `sbatch --parsable`: "412" or "412;cluster". Returns nullopt for any other text.
  static std::optional<ArrayLocation> parse_text(std::string_view text);
  std::string format_text() const { return id + ';' + clusters; }
};

struct Submission {
  size_t task_count = 0;
  int gpu_count = 1;
  std::vector<std::string> launch_arguments;
  std::vector<std::string> sbatch_arguments;
  std::vector<std::string> excluded_nodes;
};

struct TaskState {
  std::string array_id;
  std::string state;  // "PENDING", "TIMEOUT"

  bool has_ended() const;
  bool is_cluster_failure() const;
};

using TaskStates = std::map<std::pair<std::string, size_t>, TaskState>;  // by the array's name and the task's index

// An error holds Slurm's own message.
namespace slurm {

struct Limits {
  size_t max_array_size = 0;
  size_t max_job_count = 0;  // in the whole cluster
};

// Returns the clusters among which sbatch chooses, from its options and environment; empty for the local cluster.
std::string get_requested_clusters(const std::vector<std::string>& sbatch_arguments);

// Throws std::runtime_error if the query fails or the cluster has no job arrays.
Limits query_limits(const std::string& clusters);

// Returns nullopt if sbatch does not print the location, as with --quiet.
std::expected<std::optional<ArrayLocation>, std::string> submit_array(const JobArray& array,
                                                                      const Submission& submission);
std::expected<TaskStates, std::string> query_task_states(const std::vector<std::string>& names,
                                                         const std::string& clusters);

// Queries sacct for finished tasks, which squeue drops after MinJobAge. Returns none without accounting.
TaskStates query_ended_tasks(const JobArray& array, const ArrayLocation& location);

// These two fail harmlessly for a task whose state has changed, so they report no error.
void cancel_tasks(const JobArray& array, const ArrayLocation& location, const std::vector<std::string>& task_ids);
void exclude_nodes(const ArrayLocation& location, const Submission& submission);

}  // namespace slurm

}  // namespace cuwarden::batch
