#include "batch/core/scheduler.h"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>
#include <utility>

namespace cuwarden::batch {
namespace {

using namespace std::chrono_literals;

// A faulty GPU can make programs fail with no detected fault. So the 4th, 8th, 16th and so on consecutive failure
// triggers a test, and from the 8th the GPU backs off for a delay that doubles with each failure.
constexpr int kFailuresBeforeTest = 4;
constexpr int kFailuresBeforeBackoff = 8;

// Another user's job can temporarily use all of the GPU's memory.
constexpr int kMaxInconclusiveTests = 8;  // 1 s apart, then 2 s, and so on
constexpr int kMaxRecoveries = 3;

std::chrono::seconds compute_backoff_delay(int exponent) { return 1s * (1 << std::min(exponent, 24)); }

}  // namespace

bool is_in_service(GpuState state) {
  return state == GpuState::ready || state == GpuState::test_due || state == GpuState::testing;
}

Scheduler::Scheduler(const std::vector<std::string>& uuids, const SchedulingPolicy& policy) : policy_(policy) {
  for (const std::string& uuid : uuids)
    gpus_.push_back({uuid, policy.test_gpus ? GpuState::test_due : GpuState::ready});
}

size_t Scheduler::find_gpu_index(const std::string& uuid) const {
  return std::ranges::find(gpus_, uuid, &Gpu::uuid) - gpus_.begin();
}

int Scheduler::count_slots() const {
  return policy_.jobs_per_gpu * std::ranges::count_if(gpus_, is_in_service, &Gpu::state);
}

bool Scheduler::needs_test(const Gpu& gpu, TimePoint now) const {
  return gpu.state == GpuState::test_due ||
         (policy_.test_gpus && gpu.state == GpuState::ready && now - gpu.last_pass_time >= policy_.test_interval);
}

// If every busy GPU is failing too, the jobs are the cause, and no GPU backs off.
bool Scheduler::is_backing_off(const Gpu& gpu, TimePoint now) const {
  return gpu.consecutive_failure_count >= kFailuresBeforeBackoff && now < gpu.backoff_until &&
         std::ranges::any_of(
             gpus_,
             [](const Gpu& other) {
               return other.consecutive_failure_count < kFailuresBeforeBackoff &&
                      (other.job_count > 0 || other.state == GpuState::testing);
             });
}

std::vector<const Scheduler::Gpu*> Scheduler::list_candidates(const GpuRequest& request) const {
  std::vector<const Gpu*> candidates;
  for (const Gpu& gpu : gpus_) {
    const bool is_allowed =
        request.named_gpus.empty() || std::ranges::contains(named_gpu_uuids_.at(request.named_gpus), gpu.uuid);
    if (is_allowed && is_in_service(gpu.state)) candidates.push_back(&gpu);
  }
  if (std::cmp_less(candidates.size(), request.count)) candidates.clear();
  return candidates;
}

bool Scheduler::has_queued_jobs(const Gpu& gpu, const JobQueue& queue) const {
  return std::ranges::any_of(
      queue, [&](const auto& entry) { return std::ranges::contains(list_candidates(entry.first), &gpu); });
}

std::optional<Placement> Scheduler::find_placement(const JobQueue& queue, TimePoint now) const {
  std::map<JobId, const GpuRequest*> first_jobs;
  for (const auto& [request, ids] : queue) first_jobs[*ids.begin()] = &request;

  std::set<const Gpu*> reserved;
  for (const auto& [id, request] : first_jobs) {
    std::vector<const Gpu*> selected = list_candidates(*request);
    if (selected.empty()) continue;
    // A job that needs all of its candidates has no alternative to a GPU in backoff.
    const bool has_choice = std::cmp_greater(selected.size(), request->count);
    const auto is_free = [&](const Gpu* gpu) {
      // However short the interval, a passed test admits one job. Otherwise tests could starve the jobs.
      const bool is_trusted = gpu->state == GpuState::ready && (!needs_test(*gpu, now) || gpu->just_passed);
      return is_trusted && gpu->job_count < policy_.jobs_per_gpu && !reserved.contains(gpu) &&
             !(has_choice && is_backing_off(*gpu, now));
    };
    std::ranges::stable_sort(selected, {}, [&](const Gpu* gpu) {
      return std::tuple(!is_free(gpu), gpu->consecutive_failure_count >= kFailuresBeforeBackoff, gpu->job_count);
    });
    selected.resize(request->count);
    if (std::ranges::all_of(selected, is_free)) {
      Placement placement{id};
      for (const Gpu* gpu : selected) placement.gpus.push_back(gpu->uuid);
      if (!request->named_gpus.empty())
        placement.gpus = named_gpu_uuids_.at(request->named_gpus);  // in the user's order
      return placement;
    }
    reserved.insert(selected.begin(), selected.end());
  }
  return std::nullopt;
}

void Scheduler::record_job_start(const std::vector<std::string>& uuids) {
  for (Gpu& gpu : gpus_) {
    if (!std::ranges::contains(uuids, gpu.uuid)) continue;
    ++gpu.job_count;
    gpu.just_passed = false;
  }
}

void Scheduler::record_job_end(const std::vector<std::string>& uuids, JobState state, TimePoint now) {
  for (Gpu& gpu : gpus_) {
    if (!std::ranges::contains(uuids, gpu.uuid)) continue;
    --gpu.job_count;
    if (state == JobState::succeeded) {
      gpu.consecutive_failure_count = 0;
      continue;
    }
    // A job that was killed can leave the GPU in as bad a state as one that crashed.
    bool should_test = state != JobState::failed;
    if (is_failure(state)) {
      const int failure_count = ++gpu.consecutive_failure_count;
      should_test |= failure_count >= kFailuresBeforeTest && std::has_single_bit(static_cast<unsigned>(failure_count));
      if (failure_count >= kFailuresBeforeBackoff)
        gpu.backoff_until = now + compute_backoff_delay(failure_count - kFailuresBeforeBackoff);
    }
    if (!should_test || !policy_.test_gpus) continue;
    gpu.just_passed = false;
    if (gpu.state == GpuState::ready) gpu.state = GpuState::test_due;
    if (gpu.state == GpuState::testing) gpu.needs_retest = true;
  }
}

std::vector<std::string> Scheduler::begin_tests(const JobTable& job_table, TimePoint now) {
  std::vector<std::string> uuids;
  for (Gpu& gpu : gpus_) {
    const bool has_capacity = gpu.job_count < (gpu.is_test_exclusive ? 1 : policy_.jobs_per_gpu);
    const bool can_start_test = gpu.state == GpuState::ready || gpu.state == GpuState::test_due;
    if (!policy_.test_gpus || !can_start_test || !has_capacity || now < gpu.earliest_test_time) continue;
    const bool has_pending_work = has_queued_jobs(gpu, job_table.get_queue());
    const bool has_unconfirmed = job_table.has_unconfirmed_results(gpu.uuid);
    const bool needs_periodic_test = needs_test(gpu, now) && !gpu.just_passed && (has_pending_work || has_unconfirmed);
    const bool needs_final_test = has_unconfirmed && !has_pending_work && gpu.job_count == 0;
    if (!needs_periodic_test && !needs_final_test) continue;
    gpu.state = GpuState::testing;
    gpu.is_test_exclusive = gpu.job_count == 0;
    gpu.needs_retest = false;
    uuids.push_back(gpu.uuid);
  }
  return uuids;
}

void Scheduler::record_test_pass(const std::string& uuid, TimePoint now) {
  Gpu& gpu = gpus_.at(find_gpu_index(uuid));
  gpu.state = gpu.needs_retest ? GpuState::test_due : GpuState::ready;
  gpu.has_passed = true;
  gpu.just_passed = !gpu.needs_retest;
  gpu.last_pass_time = now;
  gpu.is_test_exclusive = false;
  gpu.inconclusive_test_count = 0;
}

void Scheduler::record_inconclusive_test(const std::string& uuid, TimePoint now) {
  Gpu& gpu = gpus_.at(find_gpu_index(uuid));
  gpu.state = GpuState::test_due;
  gpu.just_passed = false;
  if (!std::exchange(gpu.is_test_exclusive, true)) return;
  gpu.earliest_test_time = now + compute_backoff_delay(gpu.inconclusive_test_count++);
  if (gpu.inconclusive_test_count >= (gpu.has_passed ? kMaxInconclusiveTests : 2)) gpu.state = GpuState::untestable;
}

void Scheduler::quarantine_gpu(const std::string& uuid) {
  gpus_.at(find_gpu_index(uuid)).state = GpuState::quarantined;
}

void Scheduler::clear_quarantine(const std::string& uuid) {
  Gpu& gpu = gpus_.at(find_gpu_index(uuid));
  gpu.state = policy_.test_gpus ? GpuState::test_due : GpuState::ready;
  gpu.just_passed = false;
  gpu.consecutive_failure_count = 0;
}

bool Scheduler::can_recover(const Gpu& gpu) const {
  return policy_.recover_gpus && gpu.state == GpuState::quarantined && gpu.recovery_count < kMaxRecoveries;
}

std::vector<std::string> Scheduler::begin_recoveries() {
  std::vector<std::string> uuids;
  for (Gpu& gpu : gpus_) {
    if (!can_recover(gpu) || gpu.job_count != 0) continue;
    gpu.state = GpuState::recovering;
    ++gpu.recovery_count;
    uuids.push_back(gpu.uuid);
  }
  return uuids;
}

void Scheduler::record_recovery_failure(const std::string& uuid) {
  quarantine_gpu(uuid);
  gpus_.at(find_gpu_index(uuid)).recovery_count = kMaxRecoveries;
}

bool Scheduler::is_done(const JobTable& job_table) const {
  return job_table.get_running_jobs().empty() && std::ranges::none_of(gpus_, [&](const Gpu& gpu) {
           const bool needs_confirmation =
               policy_.test_gpus && is_in_service(gpu.state) && job_table.has_unconfirmed_results(gpu.uuid);
           return gpu.state == GpuState::testing || gpu.state == GpuState::recovering || can_recover(gpu) ||
                  needs_confirmation || has_queued_jobs(gpu, job_table.get_queue());
         });
}

}  // namespace cuwarden::batch
