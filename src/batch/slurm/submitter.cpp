// Runs a batch on Slurm: submits job arrays, and records the results that their tasks write to the journals.

#include <algorithm>
#include <expected>
#include <format>
#include <list>
#include <stdexcept>

#include "base/exit_status.h"
#include "base/print.h"
#include "base/text.h"
#include "batch/execution/batch.h"
#include "batch/local/worker_pool.h"
#include "batch/render/render.h"
#include "batch/slurm/commands.h"

namespace cuwarden::batch {
namespace {

using namespace std::chrono_literals;
using Clock = TimePoint::clock;

constexpr size_t kMaxArraySize = 1000;
constexpr size_t kMaxSubmittedTasks = 5000;
constexpr auto kFileVisibilityTimeout = 90s;  // NFS may hide another machine's new file for a minute

struct SubmittedTask {
  Attempt attempt;                    // as assigned
  std::string slurm_id;               // "412_7", once squeue has listed it
  std::optional<TimePoint> end_time;  // when Slurm first reported it as finished
  bool is_cancel_sent = false;
};

struct SubmittedArray {
  JobArray array;
  size_t task_count = 0;
  std::map<size_t, SubmittedTask> tasks;  // those that are not final, by index
  ArrayLocation location;
};

void reject_named_gpus(const GpuRequest& request) {
  if (request.named_gpus.empty()) return;
  throw std::invalid_argument("with --slurm, Slurm selects the GPUs; request a count with CUWARDEN_GPU_COUNT=N");
}

class SlurmSubmitter {
 public:
  explicit SlurmSubmitter(const Options& options)
      : requested_clusters_(slurm::get_requested_clusters(options.sbatch_arguments)),
        limits_(slurm::query_limits(requested_clusters_)),
        array_size_(std::min(limits_.max_array_size, kMaxArraySize)),
        submission_defaults_{.sbatch_arguments = options.sbatch_arguments},
        batch_(options, reject_named_gpus),
        job_table_(batch_.get_job_table()) {
    submission_defaults_.launch_arguments = batch_.get_launch_arguments();
    batch_.is_submitted = [this](JobId id) { return submitted_jobs_.contains(id); };
  }

  int run_batch() {
    resume_batch();
    const TimePoint start_time = Clock::now();
    for (TimePoint next_poll_time = start_time; batch_.get_signal() == 0; batch_.wait_for_events()) {
      cancel_obsolete_tasks();
      if (Clock::now() < next_poll_time) continue;
      poll_tasks();
      submit_arrays();
      if (submitted_arrays_.empty() && !batch_.has_unread_changes()) break;
      // Every squeue call loads the controller, so a long batch polls rarely.
      next_poll_time = Clock::now() + std::clamp<Clock::duration>((Clock::now() - start_time) / 50, 500ms, 30s);
    }
    if (!submitted_arrays_.empty())
      batch_.log_message("the submitted tasks continue. To cancel them: " +
                         batch_.get_state_directory().format_command("cancel --all"));
    const int exit_status = batch_.finish_run();
    if (job_table_.get_queue().empty()) return exit_status;
    print_formatted(stderr, "cuwarden: {}\n", escape_control_characters(submission_error_));
    return excluded_node_statuses_.empty() ? kExitUsageError : kExitNoUsableGpu;
  }

 private:
  void resume_batch() {
    WorkerPool worker_pool(batch_.get_state_directory(), {});
    worker_pool.adopt_workers(job_table_);
    for (const Attempt& result : worker_pool.collect_results(true)) batch_.record_attempt(result);
    if (worker_pool.is_busy())
      throw std::invalid_argument("some jobs still run outside Slurm; wait for them, or cancel them");
    batch_.remove_after_commit(worker_pool.take_obsolete_files());

    make_private_directories(batch_.get_state_directory().get_submission_directory());
    for (const JobArray& array : JobArray::list_arrays(batch_.get_state_directory())) {
      track_array(array, parse_assignments(read_file(array.get_assignments_path(), 2 * kMaxJobFileBytes)));
    }
    read_results();
    batch_.start_run();
  }

  void track_array(const JobArray& array, const std::vector<JobAssignment>& assignments) {
    SubmittedArray& submitted = submitted_arrays_.emplace_back(SubmittedArray{array, assignments.size()});
    const std::string location_text = fs::exists(array.get_location_path()) ? read_file(array.get_location_path()) : "";
    submitted.location =
        ArrayLocation::parse_text(location_text).value_or(ArrayLocation{.clusters = requested_clusters_});
    for (const JobAssignment& assignment : assignments) {
      if (!job_table_.has_job(assignment.attempt.job_id))
        throw std::runtime_error(array.get_assignments_path().string() + " belongs to another store");
      submitted.tasks.emplace(submitted.tasks.size(), SubmittedTask{assignment.attempt});
      submitted_jobs_.insert(assignment.attempt.job_id);
    }
  }

  bool has_result(const SubmittedTask& task) const {
    const Attempt& latest = job_table_.get_job(task.attempt.job_id).attempt;
    return latest.number > task.attempt.number ||
           (latest.number == task.attempt.number && latest.state != JobState::running);
  }

  void read_results() {
    const std::vector<fs::path> journals =
        list_directory_or_throw(batch_.get_state_directory().get_journal_directory());
    for (const SubmittedArray& submitted : submitted_arrays_) {
      for (const auto& [index, task] : submitted.tasks) {
        if (has_result(task) || !std::ranges::binary_search(journals, submitted.array.get_journal_path(index)))
          continue;
        for (const Attempt& attempt : read_journal(submitted.array.get_journal_path(index))) {
          if (!attempt.host_error.empty()) exclude_node(attempt.node, attempt.host_error);
          batch_.record_attempt(attempt);
        }
      }
    }
  }

  void exclude_node(const std::string& node, const std::string& reason) {
    if (std::ranges::contains(submission_defaults_.excluded_nodes, node)) return;
    submission_defaults_.excluded_nodes.push_back(node);
    excluded_node_statuses_.push_back({node, "node " + node, "avoided", reason});
    batch_.set_gpu_statuses(0, excluded_node_statuses_);
    batch_.log_message(std::format("excluding node {}: {}", node, reason));
    for (const SubmittedArray& submitted : submitted_arrays_) {
      if (!submitted.location.id.empty()) slurm::exclude_nodes(submitted.location, submission_defaults_);
    }
  }

  // Cancels the tasks whose jobs were cancelled, or whose lines were removed, before they started.
  void cancel_obsolete_tasks() {
    for (SubmittedArray& submitted : submitted_arrays_) {
      std::vector<std::string> ids;
      for (auto& [index, task] : submitted.tasks) {
        const Job& job = job_table_.get_job(task.attempt.job_id);
        const bool is_obsolete = job.attempt.number < task.attempt.number &&
                                 (job.line_number == 0 || job.attempt.state == JobState::cancelled);
        if (is_obsolete && !task.slurm_id.empty() && !std::exchange(task.is_cancel_sent, true))
          ids.push_back(task.slurm_id);
      }
      if (!ids.empty()) slurm::cancel_tasks(submitted.array, submitted.location, ids);
    }
  }

  static void record_acceptance(SubmittedArray& submitted, ArrayLocation location) {
    replace_file(submitted.array.get_location_path(), location.format_text(), true);
    submitted.location = std::move(location);
  }

  // Returns true once the task is final. `state` is null if Slurm does not list it.
  bool update_task(SubmittedArray& submitted, SubmittedTask& task, const TaskState* state) {
    if (state != nullptr && !state->has_ended()) {
      if (submitted.location.id.empty()) record_acceptance(submitted, {state->array_id, submitted.location.clusters});
      task.end_time.reset();
      return false;
    }
    const Job& job = job_table_.get_job(task.attempt.job_id);
    const bool has_started = job.attempt.number >= task.attempt.number;
    // Slurm lists some of the arrays that it rejects, as FAILED.
    const bool never_submitted = !fs::exists(submitted.array.get_location_path());
    const bool is_obsolete = task.is_cancel_sent || job.line_number == 0 || job.attempt.state == JobState::cancelled;
    if (has_result(task) || (!has_started && (never_submitted || is_obsolete))) return true;

    // Waits before deciding, since Slurm may be about to requeue the task, or its result may not be visible yet.
    const bool may_have_result = state == nullptr || state->state == "COMPLETED";
    if (!task.end_time) task.end_time = Clock::now();
    if (Clock::now() - *task.end_time < (may_have_result ? kFileVisibilityTimeout : 2s)) return false;
    Attempt result = has_started ? job.attempt : task.attempt;
    result.state = state != nullptr && state->is_cluster_failure() ? JobState::queued : JobState::failed;
    result.exit_status = supervise::kExitInternalError;
    result.summary =
        std::format("Slurm's task ended ({}) with no result; see {}", state == nullptr ? "unknown state" : state->state,
                    quote_for_shell(submitted.array.get_output_path().string()));
    batch_.record_attempt(result);
    return true;
  }

  std::expected<TaskStates, std::string> query_task_states() const {
    std::map<std::string, std::vector<std::string>> names_by_clusters;
    for (const SubmittedArray& submitted : submitted_arrays_)
      names_by_clusters[submitted.location.clusters].push_back(submitted.array.name);
    TaskStates states;
    for (const auto& [clusters, names] : names_by_clusters) {
      auto cluster_states = slurm::query_task_states(names, clusters);
      if (!cluster_states) return cluster_states;
      states.merge(*cluster_states);
    }
    for (const SubmittedArray& submitted : submitted_arrays_) {
      const auto is_unaccounted = [&](const auto& entry) {
        return !states.contains({submitted.array.name, entry.first}) && !has_result(entry.second);
      };
      if (std::ranges::any_of(submitted.tasks, is_unaccounted)) {
        states.merge(slurm::query_ended_tasks(submitted.array, submitted.location));
      }
    }
    return states;
  }

  void poll_tasks() {
    if (submitted_arrays_.empty()) return;
    const auto states = query_task_states();
    if (!states && !has_query_failed_) batch_.log_message(states.error() + "; retrying");
    has_query_failed_ = !states;
    read_results();  // after squeue, so that a task that had ended by then has written its result
    if (states)
      submitted_arrays_.remove_if([&](SubmittedArray& submitted) { return update_array(submitted, *states); });
  }

  bool update_array(SubmittedArray& submitted, const TaskStates& states) {
    for (auto entry = submitted.tasks.begin(); entry != submitted.tasks.end();) {
      auto& [index, task] = *entry;
      const auto found = states.find({submitted.array.name, index});
      const TaskState* state = found == states.end() ? nullptr : &found->second;
      if (state != nullptr) task.slurm_id = std::format("{}_{}", state->array_id, index);
      const bool is_final = update_task(submitted, task, state);
      if (is_final) submitted_jobs_.erase(submitted_jobs_.find(task.attempt.job_id));
      entry = is_final ? submitted.tasks.erase(entry) : std::next(entry);
    }
    if (!submitted.tasks.empty()) return false;
    std::vector<fs::path> files = {submitted.array.get_assignments_path(), submitted.array.get_location_path()};
    for (size_t index = 0; index < submitted.task_count; ++index)
      files.push_back(submitted.array.get_journal_path(index));
    batch_.remove_after_commit(std::move(files));
    return true;
  }

  // Returns the assignments for the next array, and sets `gpu_count` to the number of GPUs that each needs.
  std::vector<JobAssignment> select_next_assignments(int& gpu_count) {
    const size_t capacity = std::min(kMaxSubmittedTasks, std::max<size_t>(limits_.max_job_count / 2, 1));
    const size_t size = std::min(array_size_, capacity);
    std::vector<JobAssignment> assignments;
    if (submitted_jobs_.size() + size > capacity) return assignments;
    for (const auto& [request, ids] : job_table_.get_queue()) {
      for (const JobId id : ids) {
        if (assignments.size() == size) break;
        if (!submitted_jobs_.contains(id))
          assignments.push_back({job_table_.make_next_attempt(id), batch_.get_command(id)});
      }
      gpu_count = request.count;
      if (!assignments.empty()) break;
    }
    return assignments;
  }

  std::expected<void, std::string> submit_assignments(const std::vector<JobAssignment>& assignments,
                                                      Submission submission) {
    const JobArray array{batch_.get_state_directory(), "cuwarden-" + generate_unique_name()};
    std::string text;
    for (const JobAssignment& assignment : assignments) text += serialize_assignment(assignment);
    batch_.flush_changes();  // the attempt numbers depend on the stored state
    replace_file(array.get_assignments_path(), text, true);
    track_array(array, assignments);
    submission.task_count = assignments.size();
    const auto location = slurm::submit_array(array, submission);
    if (!location) {
      poll_tasks();  // after a timeout Slurm may still have accepted the array, which squeue shows
      return std::unexpected(location.error());
    }
    record_acceptance(submitted_arrays_.back(), location->value_or(submitted_arrays_.back().location));
    batch_.log_message(std::format("submitted {} as {}", format_quantity(assignments.size(), "job"), array.name));
    return {};
  }

  // A rejection may be due to a per-user job limit, which Slurm does not report, so this retries with half as many.
  void submit_arrays() {
    while (!has_query_failed_) {
      Submission submission = submission_defaults_;
      const std::vector<JobAssignment> assignments = select_next_assignments(submission.gpu_count);
      if (assignments.empty()) return;
      const auto submitted = submit_assignments(assignments, submission);
      if (submitted) continue;
      submission_error_ = submitted.error();
      if (assignments.size() == 1 || !submitted_arrays_.empty()) return;
      array_size_ = assignments.size() / 2;
    }
  }

  std::string requested_clusters_;
  slurm::Limits limits_;
  size_t array_size_;
  Submission submission_defaults_;
  Batch batch_;
  JobTable& job_table_;
  std::list<SubmittedArray> submitted_arrays_;
  std::multiset<JobId> submitted_jobs_;
  std::vector<GpuStatus> excluded_node_statuses_;
  std::string submission_error_;
  bool has_query_failed_ = false;
};

}  // namespace

int run_on_slurm(const Options& options) { return SlurmSubmitter(options).run_batch(); }

}  // namespace cuwarden::batch
