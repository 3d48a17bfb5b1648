// Runs a batch on this machine's GPUs, in an event loop that never blocks on a job, a test or the disk.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <format>
#include <ranges>
#include <stdexcept>

#include "base/print.h"
#include "base/text.h"
#include "batch/execution/batch.h"
#include "batch/local/gpu_health_monitor.h"
#include "batch/local/worker_pool.h"
#include "batch/store/job_array.h"
#include "core/environment.h"

namespace cuwarden::batch {
namespace {

// A job whose attempts are killed externally this often is probably the cause: it may exhaust the memory.
constexpr int kMaxLostAttempts = 3;

// `restriction` names the setting that defines `allowed_gpus`, for the error message.
std::vector<gpu::Gpu> select_pool_gpus(const std::vector<std::string>& ids, const std::vector<gpu::Gpu>& machine_gpus,
                                       const std::vector<gpu::Gpu>& allowed_gpus, std::string_view restriction) {
  std::vector<gpu::Gpu> selected_gpus;
  for (const std::string& id : ids) {
    const gpu::Gpu& gpu = gpu::find_gpu(machine_gpus, id);
    const auto contains_gpu = [&](const auto& gpus) { return std::ranges::contains(gpus, gpu.uuid, &gpu::Gpu::uuid); };
    if (!contains_gpu(allowed_gpus))
      throw std::invalid_argument(std::format("{} is outside {}", gpu::format_gpu_label(gpu), restriction));
    if (contains_gpu(selected_gpus))
      throw std::invalid_argument(std::format("{} is named twice", gpu::format_gpu_label(gpu)));
    selected_gpus.push_back(gpu);
  }
  return selected_gpus;
}

// A job pinned by its card's UUID would run on the first MIG instance. Throws if no GPU remains, or if `is_explicit`,
// which means that the user named each GPU in `pool`.
void remove_mig_gpus(std::vector<gpu::Gpu>& pool, bool is_explicit) {
  const auto has_mig = [](const gpu::Gpu& gpu) { return gpu.mig == true; };
  for (const gpu::Gpu& gpu : pool | std::views::filter(has_mig)) {
    const std::string message =
        std::format("a batch needs whole GPUs, and {} is split by MIG", gpu::format_gpu_label(gpu));
    if (is_explicit || std::ranges::all_of(pool, has_mig)) throw std::invalid_argument(message);
    print_formatted(stderr, "cuwarden: {}, so it is excluded\n", message);
  }
  std::erase_if(pool, has_mig);
}

class LocalRunner {
 public:
  LocalRunner(const Options& options, std::vector<gpu::Gpu> machine_gpus, std::vector<gpu::Gpu> pool)
      : machine_gpus_(std::move(machine_gpus)),
        pool_(std::move(pool)),
        scheduler_(list_gpu_uuids(pool_), options.policy),
        batch_(options, [this](const GpuRequest& request) { register_request(request); }),
        job_table_(batch_.get_job_table()),
        health_monitor_(pool_, scheduler_, batch_),
        worker_pool_(batch_.get_state_directory(), batch_.get_launch_arguments()) {}

  int run_batch() {
    resume_batch();
    while (!is_done()) run_iteration();
    batch_.set_gpu_statuses(scheduler_.count_slots(), health_monitor_.list_gpu_statuses());
    batch_.flush_changes();
    worker_pool_.stop_idle_workers();
    const int exit_status = batch_.finish_run();
    if (!host_error_.empty()) throw std::runtime_error(host_error_ + ". Fix the error and rerun the command to resume");
    if (job_table_.get_queue().empty()) return exit_status;
    print_formatted(stderr, "cuwarden: no usable GPU is left for the queued jobs. Next: cuwarden status\n");
    return scheduler_.count_slots() == 0 ? kExitNoUsableGpu : exit_status;
  }

 private:
  void register_request(const GpuRequest& request) {
    if (!request.named_gpus.empty()) {
      const auto gpus = select_pool_gpus(split_list(request.named_gpus), machine_gpus_, pool_,
                                         "this batch's --gpus or CUDA_VISIBLE_DEVICES");
      scheduler_.register_named_gpus(request.named_gpus, list_gpu_uuids(gpus));
    } else if (std::cmp_greater(request.count, pool_.size())) {
      throw std::invalid_argument(
          std::format("it asks for {} GPUs, and the batch has {}", request.count, pool_.size()));
    }
  }

  void resume_batch() {
    if (!JobArray::list_arrays(batch_.get_state_directory()).empty()) {
      throw std::invalid_argument(
          "some of this batch's jobs are still queued or running with Slurm; use --slurm until they have finished");
    }
    worker_pool_.adopt_workers(job_table_);
    for (const JobId id : job_table_.get_running_jobs())
      scheduler_.record_job_start(split_list(job_table_.get_job(id).attempt.gpus));
    collect_results(true);
    health_monitor_.reconcile_gpu_history(machine_gpus_);
    batch_.set_gpu_statuses(scheduler_.count_slots(), health_monitor_.list_gpu_statuses());
    batch_.start_run();
  }

  bool is_stopping() const { return batch_.get_signal() != 0 || !host_error_.empty(); }

  bool is_done() const {
    if (is_stopping()) return job_table_.get_running_jobs().empty() && !health_monitor_.is_recovering();
    return scheduler_.is_done(job_table_) && !batch_.has_unread_changes();
  }

  void run_iteration() {
    if (!is_stopping()) start_jobs_and_tests();
    request_job_stops();
    std::vector<pollfd> descriptors;
    worker_pool_.add_descriptors(descriptors);
    health_monitor_.add_descriptors(descriptors);
    const bool ran_periodic_tasks = batch_.wait_for_events(std::move(descriptors));
    collect_results(ran_periodic_tasks);
    health_monitor_.poll_tasks();
    if (!ran_periodic_tasks) return;
    health_monitor_.sync_quarantines();
    batch_.set_gpu_statuses(scheduler_.count_slots(), health_monitor_.list_gpu_statuses());
  }

  void start_jobs_and_tests() {
    while (const std::optional<Placement> placement =
               scheduler_.find_placement(job_table_.get_queue(), TimePoint::clock::now())) {
      JobAssignment assignment{job_table_.make_next_attempt(placement->job_id), batch_.get_command(placement->job_id)};
      assignment.attempt.gpus = join_list(placement->gpus);
      worker_pool_.start_attempt(assignment);
      batch_.record_attempt(assignment.attempt);
      scheduler_.record_job_start(placement->gpus);
    }
    health_monitor_.start_due_tasks();
  }

  // Stops the jobs that must be requeued because their GPU failed, or all jobs after a signal.
  void request_job_stops() {
    const bool stop_all = batch_.get_signal() != 0;
    if (stop_all) health_monitor_.cancel_tests();
    for (const JobId id : job_table_.get_running_jobs()) {
      const Attempt& attempt = job_table_.get_job(id).attempt;
      if ((stop_all || (attempt.is_suspect && health_monitor_.must_requeue(attempt))) &&
          stopping_jobs_.insert(id).second)
        worker_pool_.request_stop(attempt);
    }
  }

  void collect_results(bool check_disconnected) {
    for (Attempt& result : worker_pool_.collect_results(check_disconnected)) {
      if (!result.host_error.empty() && std::exchange(host_error_, result.host_error).empty()) {
        batch_.log_message(host_error_ + "; no more jobs will start");
      }
      const bool is_lost =
          stopping_jobs_.erase(result.job_id) == 0 && result.state == JobState::queued && host_error_.empty();
      if (is_lost && ++lost_attempt_counts_[result.job_id] == kMaxLostAttempts) {
        result.state = JobState::failed;
        result.summary = std::format("it was killed externally {} times, along with its supervisor", kMaxLostAttempts);
      }
      release_gpus(result);
      batch_.record_attempt(result);
    }
    batch_.remove_after_commit(worker_pool_.take_obsolete_files());
  }

  // Records the attempt's end in the scheduler, both for its assigned GPUs and for any others that it used.
  void release_gpus(Attempt& result) {
    const std::string& assigned_gpus = job_table_.get_job(result.job_id).attempt.gpus;
    std::vector<std::string> uuids = subtract_list(result.gpus, assigned_gpus);
    for (const std::string& uuid : uuids) {
      const auto gpu = std::ranges::find(machine_gpus_, uuid, &gpu::Gpu::uuid);
      const bool in_pool = std::ranges::contains(pool_, uuid, &gpu::Gpu::uuid);
      result.is_suspect |= in_pool && !is_in_service(scheduler_.get_gpu(uuid).state);
      if (!reported_unassigned_gpus_.insert(uuid).second) continue;
      batch_.log_message(std::format("job {} used {}, which was not assigned to it{}", result.job_id,
                                     gpu == machine_gpus_.end() ? uuid : gpu::format_gpu_label(*gpu),
                                     in_pool ? "" : " and which this batch does not test"));
    }
    scheduler_.record_job_start(uuids);
    std::ranges::move(split_list(assigned_gpus), std::back_inserter(uuids));
    scheduler_.record_job_end(uuids, result.state, TimePoint::clock::now());
  }

  std::vector<gpu::Gpu> machine_gpus_;
  std::vector<gpu::Gpu> pool_;
  Scheduler scheduler_;
  Batch batch_;
  JobTable& job_table_;
  GpuHealthMonitor health_monitor_;
  WorkerPool worker_pool_;
  std::set<JobId> stopping_jobs_;
  std::map<JobId, int> lost_attempt_counts_;
  std::set<std::string> reported_unassigned_gpus_;
  std::string host_error_;
};

}  // namespace

int run_locally(const Options& options) {
  if (get_environment_variable("CUDA_VISIBLE_DEVICES").contains("MIG-")) {
    throw std::invalid_argument("a batch needs whole GPUs, and CUDA_VISIBLE_DEVICES names a MIG instance");
  }
  const gpu::Inventory inventory = gpu::list_gpus(gpu::Detail::identity);
  std::vector<gpu::Gpu> pool = gpu::list_visible_gpus(inventory.gpus);
  std::erase_if(pool, [](const gpu::Gpu& gpu) { return gpu.uuid.empty(); });
  if (pool.empty()) {
    JobFileWatcher(options.job_file, options.shell).read_jobs();  // reports errors in the job file even without a GPU
    const std::string reason = !inventory.gpus.empty()   ? "CUDA_VISIBLE_DEVICES hides them all"
                               : inventory.error.empty() ? "the driver lists none"
                                                         : inventory.error;
    print_formatted(stderr, "cuwarden: no usable GPU: {}. Next: cuwarden status\n", escape_control_characters(reason));
    return kExitNoUsableGpu;
  }
  if (!options.gpus.empty()) pool = select_pool_gpus(options.gpus, inventory.gpus, pool, "CUDA_VISIBLE_DEVICES");
  remove_mig_gpus(pool, !options.gpus.empty());
  return LocalRunner(options, inventory.gpus, pool).run_batch();
}

}  // namespace cuwarden::batch
