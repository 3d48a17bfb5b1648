#include "batch/slurm/commands.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <format>
#include <sstream>
#include <stdexcept>

#include "base/paths.h"
#include "base/subprocess.h"
#include "base/text.h"

namespace cuwarden::batch {
namespace {

constexpr std::array kClusterFailureStates = {"BOOT_FAIL", "NODE_FAIL", "PREEMPTED"};
constexpr std::array kOtherFinalStates = {"CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT"};

SubprocessResult try_slurm_command(std::vector<std::string> argv, const std::string& clusters) {
  if (!clusters.empty()) argv.insert(argv.begin() + 1, "--clusters=" + clusters);
  SubprocessOptions options{.argv = std::move(argv), .timeout = std::chrono::minutes(5)};
  if (options.argv[0] != "sbatch") options.environment["SLURM_CLUSTERS"] = std::nullopt;  // `clusters` replaces it
  // The user's filters would hide the batch's tasks, and sbatch must not wait for them.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = std::string_view(*entry).substr(0, std::string_view(*entry).find('='));
    const bool must_unset = name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_") || name == "SBATCH_WAIT";
    if (must_unset) options.environment[std::string(name)] = std::nullopt;
  }
  return run_subprocess(std::move(options));
}

// Returns the command's standard output.
std::expected<std::string, std::string> run_slurm_command(const std::vector<std::string>& argv,
                                                          const std::string& clusters) try {
  SubprocessResult result = try_slurm_command(argv, clusters);
  if (result.has_succeeded()) return std::move(result.stdout_text);
  return std::unexpected(std::format("Slurm's {} {}", argv[0], result.describe_termination()));
} catch (const std::system_error& error) {  // such as too many open files, which may be temporary
  return std::unexpected(error.what());
}

// Returns the values of an option, in any of the forms "-x V", "-xV", "--exclude V" and "--exclude=V".
std::vector<std::string> find_option_values(const std::vector<std::string>& arguments, const std::string& short_name,
                                            const std::vector<std::string>& long_names) {
  std::vector<std::string> values;
  std::string_view previous;
  for (const std::string& argument : arguments) {
    const size_t equals_index = argument.find('=');
    if (previous == short_name || std::ranges::contains(long_names, previous)) {
      values.push_back(argument);
    } else if (equals_index != argument.npos && std::ranges::contains(long_names, argument.substr(0, equals_index))) {
      values.push_back(argument.substr(equals_index + 1));
    } else if (argument.starts_with(short_name) && argument != short_name) {
      values.push_back(argument.substr(short_name.size()));
    }
    previous = argument;
  }
  return values;
}

// Slurm uses only the last --exclude list, so this one includes the user's.
std::string format_excluded_nodes(const Submission& submission) {
  const std::vector<std::string> user_excluded_nodes =
      find_option_values(submission.sbatch_arguments, "-x", {"--exclude"});
  return join_list({join_list(submission.excluded_nodes), join_list(user_excluded_nodes)});
}

std::string format_task_command(const JobArray& array, const Submission& submission) {
  std::string text = std::format("exec {} batch-task {} {}", quote_for_shell(get_executable_path().string()),
                                 quote_for_shell(array.state_directory.get_root().string()), array.name);
  for (const std::string& argument : submission.launch_arguments) text += ' ' + quote_for_shell(argument);
  return text;
}

std::string escape_file_pattern(const fs::path& path) {
  std::string pattern;
  for (const char byte : path.string()) pattern.append(byte == '%' ? 2 : 1, byte);
  return pattern;
}

}  // namespace

std::optional<ArrayLocation> ArrayLocation::parse_text(std::string_view text) {
  // A site's wrapper around sbatch may print other lines.
  for (const std::string& line : split_string(text, '\n')) {
    const size_t id_size = std::min(line.find(';'), line.size());
    if (id_size == 0 || line.find_first_not_of("0123456789") < id_size) continue;
    return ArrayLocation{line.substr(0, id_size), line.substr(std::min(id_size + 1, line.size()))};
  }
  return std::nullopt;
}

bool TaskState::is_cluster_failure() const { return std::ranges::contains(kClusterFailureStates, state); }

bool TaskState::has_ended() const { return is_cluster_failure() || std::ranges::contains(kOtherFinalStates, state); }

namespace slurm {

std::string get_requested_clusters(const std::vector<std::string>& sbatch_arguments) {
  // Each source overrides those before it, as in sbatch.
  std::string clusters;
  for (const char* name : {"SBATCH_CLUSTERS", "SLURM_CLUSTERS"}) {
    if (const char* value = std::getenv(name)) clusters = value;
  }
  for (const std::string& value : find_option_values(sbatch_arguments, "-M", {"--clusters", "--cluster"})) {
    clusters = value;
  }
  return clusters;
}

Limits query_limits(const std::string& clusters) {
  Limits limits;
  // scontrol takes only one cluster. If another has lower limits, sbatch rejects an array, and a smaller one follows.
  const std::string first_cluster = clusters == "all" ? "" : clusters.substr(0, clusters.find(','));
  const auto output = run_slurm_command({"scontrol", "show", "config"}, first_cluster);
  if (!output) throw std::runtime_error(output.error());
  std::istringstream config(*output);
  for (std::string word, equals; config >> word;) {
    if (word == "MaxArraySize") config >> equals >> limits.max_array_size;
    if (word == "MaxJobCount") config >> equals >> limits.max_job_count;
  }
  if (limits.max_array_size == 0)
    throw std::runtime_error("--slurm needs job arrays, and this cluster's MaxArraySize is 0");
  return limits;
}

std::expected<std::optional<ArrayLocation>, std::string> submit_array(const JobArray& array,
                                                                      const Submission& submission) {
  // The last of a repeated option applies: the user can override those before `sbatch_arguments`, but not the rest.
  const std::string gres_option = std::format("--gres=gpu:{}", submission.gpu_count);
  std::vector<std::string> argv = {"sbatch", "--nodes=1", "--requeue", gres_option};
  argv.insert(argv.end(), submission.sbatch_arguments.begin(), submission.sbatch_arguments.end());
  if (submission.gpu_count > 1) argv.push_back(gres_option);
  if (!submission.excluded_nodes.empty()) argv.push_back("--exclude=" + format_excluded_nodes(submission));
  argv.insert(argv.end(),
              {"--parsable", "--job-name=" + array.name, std::format("--array=0-{}", submission.task_count - 1),
               "--open-mode=append", "--output=" + escape_file_pattern(array.get_output_path()),
               "--wrap=" + format_task_command(array, submission)});
  return run_slurm_command(argv, "").transform(ArrayLocation::parse_text);
}

std::expected<TaskStates, std::string> query_task_states(const std::vector<std::string>& names,
                                                         const std::string& clusters) {
  const auto output =
      run_slurm_command({"squeue", "--noheader", "--all", "--array", "--states=all", std::format("--user={}", getuid()),
                         "--name=" + join_list(names), "--format=%j %F %T %K"},
                        clusters);
  if (!output) return std::unexpected(output.error());
  std::istringstream rows(*output);
  TaskStates states;
  for (std::string row; std::getline(rows, row);) {
    std::istringstream fields(row);
    std::string name;
    size_t task_index = 0;
    if (TaskState state; fields >> name >> state.array_id >> state.state >> task_index)
      states[{name, task_index}] = state;
  }
  return states;
}

TaskStates query_ended_tasks(const JobArray& array, const ArrayLocation& location) {
  if (location.id.empty()) return {};
  // With --jobs, sacct's time window has no start. --name guards against a reused job ID.
  const auto output = run_slurm_command({"sacct", "--noheader", "--parsable2", "--allocations", "--jobs=" + location.id,
                                         "--name=" + array.name, "--format=JobID,State"},
                                        location.clusters);
  TaskStates states;
  for (const std::string& row : split_string(output.value_or(""), '\n')) {
    std::istringstream fields(row.substr(row.find('_') + 1));  // "412_7|CANCELLED by 1000"
    size_t task_index = 0;
    char separator = 0;
    TaskState state{location.id};
    if (fields >> task_index >> separator >> state.state && state.has_ended()) states[{array.name, task_index}] = state;
  }
  return states;
}

void cancel_tasks(const JobArray& array, const ArrayLocation& location, const std::vector<std::string>& task_ids) {
  // With several clusters, --name excludes another cluster's job with the same ID.
  std::vector<std::string> argv = {"scancel", "--name=" + array.name};
  argv.insert(argv.end(), task_ids.begin(), task_ids.end());
  try_slurm_command(std::move(argv), location.clusters);
}

void exclude_nodes(const ArrayLocation& location, const Submission& submission) {
  try_slurm_command({"scontrol", "update", "JobId=" + location.id, "ExcNodeList=" + format_excluded_nodes(submission)},
                    location.clusters);
}

}  // namespace slurm
}  // namespace cuwarden::batch
