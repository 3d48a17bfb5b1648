#include "batch/slurm/task.h"

#include <algorithm>
#include <cstdlib>
#include <expected>
#include <format>
#include <stdexcept>

#include "batch/local/gpu_health_monitor.h"
#include "selftest/driver_verdict.h"

namespace cuwarden::batch {
namespace {

std::string get_slurm_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error(std::format("{} is not set; only Slurm runs this command", name));
  return value;
}

// Fails with the reason why `gpus` cannot be trusted.
std::expected<void, std::string> check_task_gpus(const std::vector<gpu::Gpu>& gpus, const gpu::HealthReport& health,
                                                 bool run_test) {
  if (gpus.empty()) return std::unexpected("the task found no GPU. " + health.inventory.error);
  const auto make_error = [](const gpu::Gpu& gpu, std::string_view reason) {
    return std::unexpected(std::format("{}: {}", gpu::format_gpu_label(gpu), reason));
  };
  for (const gpu::Gpu& gpu : gpus) {
    const gpu::HealthAssessment assessment = health.get_assessment(gpu);
    if (!assessment.faults.empty()) return make_error(gpu, assessment.faults.front());
  }
  if (!run_test) return {};
  const std::vector<selftest::Result> results = selftest::check_health(gpus, health);
  for (size_t index = 0; index < gpus.size(); ++index) {
    if (results[index].verdict == selftest::Verdict::pass) continue;
    return make_error(gpus[index], selftest::summarize_result(results[index]));
  }
  return {};
}

Attempt run_between_tests(JobAssignment assignment, Journal& journal, const JobArray& array,
                          const LaunchOptions& launch_options, const ScopedSignalBlock& signal_block) {
  const gpu::HealthReport health = gpu::update_health();
  const std::vector<gpu::Gpu> gpus = gpu::list_visible_gpus(health.inventory.gpus);
  const std::vector<std::string> uuids = list_gpu_uuids(gpus);
  Attempt& attempt = assignment.attempt;
  if (const auto checked = check_task_gpus(gpus, health, launch_options.test_gpus); !checked) {
    attempt.host_error = checked.error();
    attempt.state = JobState::queued;
    return attempt;
  }
  attempt.gpus = join_list(uuids);
  attempt.start_time = get_unix_time();
  journal.append_attempt(attempt);

  Attempt result = AttemptRunner(launch_options, array.state_directory).run_attempt(assignment, signal_block);
  if (result.unconfirmed_gpus.empty()) return result;
  if (const auto checked = check_task_gpus(gpus, gpu::update_health(), launch_options.test_gpus); !checked) {
    result.is_suspect = true;
    result.host_error = checked.error();
  }
  if (launch_options.test_gpus)
    result.unconfirmed_gpus = join_list(subtract_list(result.unconfirmed_gpus, attempt.gpus));
  return result;
}

}  // namespace

int run_slurm_task(const JobArray& array, const LaunchOptions& launch_options) {
  const size_t task_index = std::stoul(get_slurm_variable("SLURM_ARRAY_TASK_ID"));
  JobAssignment assignment =
      parse_assignments(read_file(array.get_assignments_path(), 2 * kMaxJobFileBytes)).at(task_index);
  assignment.attempt.node = get_slurm_variable("SLURMD_NODENAME");

  // Slurm restarts a task after a preemption or a node failure, even one that had finished.
  const std::vector<Attempt> earlier_records = read_journal(array.get_journal_path(task_index));
  if (!earlier_records.empty() && earlier_records.back().state != JobState::running) return 0;

  const ScopedSignalBlock signal_block;
  const ResultSyncer syncer(array.state_directory.get_root());
  Journal journal(array.get_journal_path(task_index));
  Attempt result = assignment.attempt;
  result.state = JobState::cancelled;
  if (!fs::exists(array.state_directory.get_cancel_request_path(result.job_id)))
    result = run_between_tests(assignment, journal, array, launch_options, signal_block);
  if (result.state == JobState::queued && result.host_error.empty())
    return 1;  // Slurm stopped it, and records the reason
  journal.append_attempt(result);
  journal.seal_records(syncer);
  return 0;
}

}  // namespace cuwarden::batch
