#include "batch/local/gpu_health_monitor.h"

#include <algorithm>
#include <format>

#include "base/text.h"
#include "batch/render/render.h"
#include "gpu/health/health_cache.h"
#include "selftest/driver_verdict.h"

namespace cuwarden::batch {
namespace {

constexpr auto kGpuRecoveryTimeout = std::chrono::minutes(30);

bool has_failed_test_since(const std::string& uuid, double time) {
  return std::ranges::any_of(gpu::load_history(uuid).tests, [&](const gpu::TestRecord& test) {
    return test.verdict == gpu::Verdict::fail && test.time + 1 > time;  // in whole seconds
  });
}

double find_oldest_unconfirmed_time(const JobTable& job_table, const std::string& uuid) {
  double oldest_time = get_unix_time();
  for (const Job& job : job_table.get_jobs()) {
    if (job.attempt.unconfirmed_gpus.contains(uuid)) oldest_time = std::min(oldest_time, job.attempt.start_time);
  }
  return oldest_time;
}

}  // namespace

std::vector<std::string> list_gpu_uuids(const std::vector<gpu::Gpu>& gpus) {
  std::vector<std::string> uuids(gpus.size());
  std::ranges::transform(gpus, uuids.begin(), &gpu::Gpu::uuid);
  return uuids;
}

GpuHealthMonitor::GpuHealthMonitor(std::vector<gpu::Gpu> pool, Scheduler& scheduler, Batch& batch)
    : pool_(std::move(pool)), scheduler_(scheduler), batch_(batch) {}

std::string GpuHealthMonitor::format_label(const std::string& uuid) const {
  const auto found = std::ranges::find(pool_, uuid, &gpu::Gpu::uuid);
  return found == pool_.end() ? uuid : gpu::format_gpu_label(*found);
}

void GpuHealthMonitor::mark_results_suspect(const std::string& uuid, std::string_view message) {
  const size_t suspect_count = batch_.get_job_table().mark_results_suspect(uuid);
  const std::string effect = suspect_count == 0
                                 ? ""
                                 : std::format("; {} {} now suspect", format_quantity(suspect_count, "job"),
                                               suspect_count == 1 ? "is" : "are");
  batch_.log_message(std::format("{} {}{}", format_label(uuid), message, effect));
}

bool GpuHealthMonitor::sync_quarantine(const std::string& uuid) {
  const gpu::History history = gpu::load_history(uuid);
  std::optional<std::string> reason;
  if (const auto reported = reported_faults_.find(uuid); reported != reported_faults_.end()) reason = reported->second;
  if (!history.driver.faults.empty()) reason = history.driver.faults.front().detail;
  if (history.quarantine) {
    reason = history.quarantine->test.detail;
    draining_gpus_.erase(uuid);
  }
  const GpuState state = scheduler_.get_gpu(uuid).state;
  if (reason && state != GpuState::quarantined && state != GpuState::recovering) {
    tests_.erase(uuid);  // a pass would lift the quarantine, and hide an intermittent fault
    passed_tests_.erase(uuid);
    if (!history.quarantine) draining_gpus_.insert(uuid);
    scheduler_.quarantine_gpu(uuid);
    details_[uuid] = *reason;
    mark_results_suspect(uuid, "is quarantined: " + *reason);
  }
  return reason.has_value();
}

void GpuHealthMonitor::apply_report(const gpu::HealthReport& report) {
  for (const gpu::Gpu& gpu : pool_) {
    const std::vector<gpu::DriverFault> faults = report.get_assessment(gpu).driver.faults;
    if (faults.empty()) {
      reported_faults_.erase(gpu.uuid);
    } else {
      reported_faults_[gpu.uuid] = faults.front().detail;
    }
  }
  sync_quarantines();
}

bool GpuHealthMonitor::must_requeue(const Attempt& attempt) const {
  const std::vector<std::string> uuids = split_list(attempt.gpus);
  const auto is_draining = [&](const std::string& uuid) { return draining_gpus_.contains(uuid); };
  const auto has_failed = [&](const Scheduler::Gpu& gpu) {
    return !is_in_service(gpu.state) && !is_draining(gpu.uuid) && std::ranges::contains(uuids, gpu.uuid);
  };
  return std::ranges::none_of(uuids, is_draining) || std::ranges::any_of(scheduler_.get_gpus(), has_failed);
}

void GpuHealthMonitor::sync_quarantines() {
  for (const Scheduler::Gpu& gpu : scheduler_.get_gpus()) {
    const bool is_recorded = sync_quarantine(gpu.uuid);
    if (is_recorded) recorded_quarantines_.insert(gpu.uuid);
    if (is_recorded || gpu.state != GpuState::quarantined || recorded_quarantines_.erase(gpu.uuid) == 0) continue;
    scheduler_.clear_quarantine(gpu.uuid);
    details_.erase(gpu.uuid);
    batch_.log_message(format_label(gpu.uuid) + " is out of quarantine");
  }
}

void GpuHealthMonitor::reconcile_gpu_history(const std::vector<gpu::Gpu>& machine_gpus) {
  const TimePoint start_time = TimePoint::clock::now();
  apply_report(gpu::update_health());
  next_poll_time_ = start_time + gpu::get_verdict_lifetime(TimePoint::clock::now() - start_time);
  for (const std::string& uuid : batch_.get_job_table().list_unconfirmed_gpus()) {
    if (!std::ranges::contains(machine_gpus, uuid, &gpu::Gpu::uuid)) {
      mark_results_suspect(uuid, "is no longer present, and was not tested after its last jobs");
    } else if (has_failed_test_since(uuid, find_oldest_unconfirmed_time(batch_.get_job_table(), uuid))) {
      mark_results_suspect(uuid, "failed a test while no runner was active");
    }
  }
}

void GpuHealthMonitor::cancel_tests() {
  tests_.clear();
  passed_tests_.clear();
}

void GpuHealthMonitor::start_due_tasks() {
  for (const std::string& uuid : scheduler_.begin_tests(batch_.get_job_table(), TimePoint::clock::now())) {
    if (sync_quarantine(uuid)) continue;
    batch_.get_job_table().record_test_start(uuid);
    tests_.try_emplace(uuid, std::vector{uuid});
  }
  for (const std::string& uuid : scheduler_.begin_recoveries()) {
    batch_.flush_changes();  // a recovery can crash the machine
    driver_query_.reset();   // it holds the GPUs open
    batch_.log_message("trying to recover " + format_label(uuid));
    const auto forward_line = [this](std::string_view line) { batch_.log_message(line); };
    recoveries_.try_emplace(uuid, SubprocessOptions{.argv = make_helper_command("recover", {"--gpu", uuid, "--yes"}),
                                                    .timeout = kGpuRecoveryTimeout,
                                                    .on_line = forward_line});
  }
  if (driver_query_ || is_recovering() || TimePoint::clock::now() < next_poll_time_) return;
  poll_start_time_ = TimePoint::clock::now();
  driver_query_.emplace();
}

void GpuHealthMonitor::add_descriptors(std::vector<pollfd>& descriptors) const {
  for (const auto& [uuid, test] : tests_) descriptors.push_back({test.get_fd(), POLLIN});
  for (const auto& [uuid, test] : passed_tests_) descriptors.push_back({test.query.get_fd(), POLLIN});
  if (driver_query_) descriptors.push_back({driver_query_->get_fd(), POLLIN});
  for (const auto& [uuid, recovery] : recoveries_) descriptors.push_back({recovery.get_fd(), POLLIN});
}

void GpuHealthMonitor::apply_test_result(const selftest::Result& result) {
  const std::string& uuid = result.uuid;
  if (result.verdict == selftest::Verdict::pass) {
    scheduler_.record_test_pass(uuid, TimePoint::clock::now());
    batch_.get_job_table().record_test_pass(uuid);
    details_.erase(uuid);
    return;
  }
  const std::string& detail = details_[uuid] = selftest::summarize_result(result);
  if (result.verdict == selftest::Verdict::fail) {
    draining_gpus_.erase(uuid);
    scheduler_.quarantine_gpu(uuid);
    return mark_results_suspect(uuid, "is quarantined: " + detail);
  }
  scheduler_.record_inconclusive_test(uuid, TimePoint::clock::now());
  if (scheduler_.get_gpu(uuid).state == GpuState::untestable) mark_results_suspect(uuid, "is excluded: " + detail);
}

void GpuHealthMonitor::poll_tests() {
  for (auto entry = tests_.begin(); entry != tests_.end();) {
    const bool is_done = entry->second.poll_status();
    if (is_done) {
      const selftest::Result result = entry->second.get_results().front();
      if (result.verdict == selftest::Verdict::pass) {
        passed_tests_.try_emplace(entry->first, result);
      } else {
        apply_test_result(result);
      }
    }
    entry = is_done ? tests_.erase(entry) : std::next(entry);
  }
  for (const gpu::Gpu& gpu : pool_) {
    const auto entry = passed_tests_.find(gpu.uuid);
    if (entry == passed_tests_.end() || !entry->second.query.poll_status()) continue;
    selftest::Result result = entry->second.result;
    const gpu::HealthReport report = entry->second.query.get_report();
    passed_tests_.erase(entry);
    apply_report(report);
    if (scheduler_.get_gpu(gpu.uuid).state != GpuState::testing) continue;
    selftest::apply_driver_verdict(result, report.get_assessment(gpu));
    apply_test_result(result);
  }
}

void GpuHealthMonitor::poll_driver_query() {
  if (!driver_query_ || !driver_query_->poll_status()) return;
  const gpu::HealthReport report = driver_query_->get_report();
  driver_query_.reset();
  next_poll_time_ = TimePoint::clock::now() + gpu::get_verdict_lifetime(TimePoint::clock::now() - poll_start_time_);
  apply_report(report);
}

void GpuHealthMonitor::poll_tasks() {
  poll_tests();
  poll_driver_query();
  for (auto entry = recoveries_.begin(); entry != recoveries_.end();) {
    auto& [uuid, recovery] = *entry;
    const bool is_done = recovery.poll_status();
    if (is_done && recovery.get_result().has_succeeded()) {
      reported_faults_.erase(uuid);
      scheduler_.clear_quarantine(uuid);
      details_.erase(uuid);
    } else if (is_done) {
      scheduler_.record_recovery_failure(uuid);
      batch_.log_message(std::format("{} was not recovered: `cuwarden recover` {}", format_label(uuid),
                                     recovery.get_result().describe_termination()));
    }
    entry = is_done ? recoveries_.erase(entry) : std::next(entry);
  }
}

std::vector<GpuStatus> GpuHealthMonitor::list_gpu_statuses() const {
  std::vector<GpuStatus> statuses;
  for (const Scheduler::Gpu& gpu : scheduler_.get_gpus()) {
    GpuStatus& status =
        statuses.emplace_back(GpuStatus{gpu.uuid, format_label(gpu.uuid), std::string(to_string(gpu.state))});
    if (const auto detail = details_.find(gpu.uuid); detail != details_.end()) {
      status.detail = detail->second;
    } else if (scheduler_.is_backing_off(gpu, TimePoint::clock::now())) {
      status.state = "resting";
      status.detail = std::format("its last {} jobs failed, unlike those on other GPUs", gpu.consecutive_failure_count);
    }
  }
  return statuses;
}

}  // namespace cuwarden::batch
