#include "selftest/runner.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <format>
#include <ranges>

#include "base/paths.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "core/environment.h"
#include "gpu/device/inventory.h"
#include "gpu/health/history.h"
#include "selftest/json.h"
#include "selftest/worker.h"
#include "trace/session.h"

namespace cuwarden::selftest {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kTickInterval = 10ms;
// Timeouts between a worker's messages. Initializing CUDA on a large machine, or compiling PTX, is slow on a healthy
// GPU.
constexpr auto kStartupTimeout = 60s;
constexpr auto kProgressTimeout = 15s;
constexpr auto kProcessQueryTimeout = 2s;

// Returns the path list in `variable` without the agent's entries, which are present if `run` started this process.
std::optional<std::string> remove_agent_paths(const char* variable) {
  const char* list = std::getenv(variable);
  const char* session = std::getenv(trace::kSessionVariable);
  if (list == nullptr) return std::nullopt;
  if (session == nullptr || *session == '\0') return list;
  std::string filtered;
  for (const auto part : std::views::split(std::string_view(list), ':')) {
    const std::string path(part.begin(), part.end());
    if (path.starts_with(session) || path.starts_with(get_library_directory().string())) continue;
    filtered += (filtered.empty() ? "" : ":") + path;
  }
  return filtered;
}

// A job that was assigned a MIG instance must not use another.
std::string get_visible_devices(const std::string& uuid, const std::string& peer) {
  std::string inherited = get_environment_variable("CUDA_VISIBLE_DEVICES");
  if (inherited.starts_with("MIG-")) return inherited;
  return peer.empty() ? uuid : uuid + "," + peer;
}

SubprocessOptions make_worker_options(const std::string& uuid, const std::string& peer, const Options& options) {
  SubprocessOptions subprocess_options{
      .argv = make_helper_command(
          kWorkerCommand, {std::string(to_string(options.level)), std::to_string(options.burn_duration.count()), uuid}),
      .timeout = std::chrono::nanoseconds::max()};  // WorkerMonitor applies the timeouts
  if (!peer.empty()) subprocess_options.argv.push_back(peer);
  subprocess_options.environment = {{"CUDA_VISIBLE_DEVICES", get_visible_devices(uuid, peer)},
                                    {"LD_LIBRARY_PATH", remove_agent_paths("LD_LIBRARY_PATH")},
                                    {"LD_AUDIT", remove_agent_paths("LD_AUDIT")}};
  // These would hide a fault from the worker, or block it in a hung launch.
  for (const char* variable : {trace::kSessionVariable, "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",
                               "CUDA_DEVICE_WAITS_ON_EXCEPTION", "CUDA_LAUNCH_BLOCKING"}) {
    subprocess_options.environment[variable] = std::nullopt;
  }
  return subprocess_options;
}

void record_result(Result& result) {
  try {
    gpu::record_test(result.uuid, make_test_record(result));
    const auto quarantine = gpu::load_history(result.uuid).quarantine;
    if (quarantine && result.verdict != Verdict::fail) {
      result.notes.push_back(std::format("it stays quarantined until it passes the {} test", quarantine->test.level));
    }
  } catch (const std::exception& error) {
    result.notes.push_back(
        std::format("the verdict was not recorded, so the quarantine is unchanged: {}", error.what()));
  }
}

// Whether a process other than the self-tests has a context on the GPU `uuid`.
bool has_other_contexts(const std::string& uuid, pid_t test_pid) {
  const std::vector<gpu::Gpu> gpus = gpu::list_gpus(gpu::Detail::processes, kProcessQueryTimeout).gpus;
  const auto gpu = std::ranges::find(gpus, uuid, &gpu::Gpu::uuid);
  return gpu != gpus.end() && std::ranges::any_of(gpu->processes, [&](const gpu::GpuProcess& process) {
           return process.memory && process.pid != test_pid && !process.name.starts_with(kHelperPrefix);
         });
}

}  // namespace

// Monitors one worker process until it exits or times out.
class WorkerMonitor {
 public:
  WorkerMonitor(const std::string& uuid, const std::string& peer, const Options& options)
      : options_(options), result_{.uuid = uuid, .level = options.level}, is_peer_test_(!peer.empty()) {
    SubprocessOptions subprocess_options = make_worker_options(uuid, peer, options);
    subprocess_options.on_line = [this](std::string_view line) { handle_worker_line(line); };
    subprocess_.emplace(std::move(subprocess_options));
  }

  int get_fd() const { return subprocess_->get_fd(); }
  const Result& get_result() const { return result_; }

  // Returns true once the result is final. Time is counted in observed ticks, so that a suspension is not taken for a
  // hang.
  bool poll_status(bool has_ticked) {
    if (is_finished_) return true;
    is_finished_ = subprocess_->poll_status();
    if (has_ticked) time_since_progress_ += kTickInterval;
    const bool is_unresponsive = time_since_progress_ > (step_ == kStartingStep ? kStartupTimeout : kProgressTimeout);
    if (!is_finished_ && !is_unresponsive) return false;
    if (!is_finished_) subprocess_->terminate_process();
    if (!has_result_) explain_missing_result(is_finished_);
    if (timed_out_) ignore_timeout_if_shared();
    result_.seconds = std::chrono::duration<double>(Clock::now() - start_time_).count();
    if (!is_peer_test_ || result_.verdict == Verdict::fail) record_result(result_);
    return is_finished_ = true;
  }

 private:
  void handle_worker_line(std::string_view line) {
    const Json message = Json::try_parse_text(line);  // the driver may print too
    time_since_progress_ = {};
    if (message.find_member("result") != nullptr) {
      result_ = get_member<Result>(message, "result", kResultFields);
      has_result_ = true;
    } else if (message.find_member("shared") != nullptr) {
      is_shared_ = true;
    } else if (message.find_member("timeout") != nullptr) {
      timed_out_ = true;
    } else if (message.find_member("step") != nullptr) {
      step_ = get_member<std::string>(message, "step");
      if (options_.on_progress) options_.on_progress({result_.uuid, step_, get_member<double>(message, "fraction")});
    }
  }

  void explain_missing_result(bool has_exited) {
    if (has_exited) {
      result_.reason = std::format("the test's process {} {}", subprocess_->get_result().describe_termination(),
                                   format_step_context(step_));
    } else if (step_ == kStartingStep) {
      result_.reason = std::format("CUDA did not start within {}", format_duration(kStartupTimeout));
    } else {
      result_.verdict = Verdict::fail;
      result_.failures = {{step_, std::format("the driver hung for {} {}", format_duration(kProgressTimeout),
                                              format_step_context(step_))}};
      timed_out_ = true;
    }
  }

  // Another process can stall the GPU, with a kernel that cannot be preempted or with a core dump. Wrong results from
  // before the timeout still count.
  void ignore_timeout_if_shared() {
    if (result_.failures.size() != 1 || !(is_shared_ || has_other_contexts(result_.uuid, subprocess_->get_pid())))
      return;
    result_.verdict = Verdict::untested;
    result_.reason = result_.failures.front().summary + ", which another process on the GPU can cause";
    result_.failures.clear();
  }

  const Options& options_;
  Result result_;
  bool is_peer_test_;
  std::string step_ = kStartingStep;
  std::chrono::nanoseconds time_since_progress_{};
  Clock::time_point start_time_ = Clock::now();
  bool has_result_ = false;
  bool is_shared_ = false;
  bool timed_out_ = false;
  bool is_finished_ = false;
  std::optional<Subprocess> subprocess_;
};

namespace {

void add_peer_test(Result& result, const Result& peer_test) {
  result.seconds += peer_test.seconds;
  result.coverage.peer_count = peer_test.coverage.peer_count;
  std::ranges::copy(peer_test.coverage.units, std::back_inserter(result.coverage.units));
  std::ranges::copy(peer_test.notes, std::back_inserter(result.notes));
  result.failures = peer_test.failures;
  if (peer_test.verdict == Verdict::fail) result.verdict = Verdict::fail;
  if (peer_test.verdict == Verdict::untested)
    result.notes.push_back("peer copies were not tested: " + peer_test.reason);
}

}  // namespace

struct TestRunner::State {
  Options options;
  Fd events{epoll_create1(EPOLL_CLOEXEC)};
  Fd timer{timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)};
  std::deque<WorkerMonitor> workers;
  std::vector<Result> results;
  bool testing_peers = false;
  bool finished = false;

  void add_event_source(int fd) const {
    epoll_event readable{.events = EPOLLIN};
    if (epoll_ctl(events.get(), EPOLL_CTL_ADD, fd, &readable) != 0) throw_errno("cannot monitor the self-test");
  }

  void set_tick_interval(std::chrono::nanoseconds period) const {
    const itimerspec ticks{{.tv_nsec = period.count()}, {.tv_nsec = period.count()}};
    timerfd_settime(timer.get(), 0, &ticks, nullptr);
  }

  // Uses only GPUs that passed individually, so that a faulty GPU cannot get its peer quarantined.
  void start_peer_tests() {
    std::vector<std::string> ring;
    for (const Result& result : results) {
      if (result.verdict == Verdict::pass) ring.push_back(result.uuid);
    }
    testing_peers = true;
    for (size_t i = 0; ring.size() > 1 && i < ring.size(); ++i) {
      add_event_source(workers.emplace_back(ring[i], ring[(i + 1) % ring.size()], options).get_fd());
    }
  }

  void collect_results() {
    for (const WorkerMonitor& worker : workers) {
      if (testing_peers) {
        add_peer_test(*std::ranges::find(results, worker.get_result().uuid, &Result::uuid), worker.get_result());
      } else {
        results.push_back(worker.get_result());
      }
    }
    workers.clear();
    if (options.test_peers && !testing_peers) start_peer_tests();
    finished = workers.empty();
    if (finished) set_tick_interval(0ns);
  }
};

TestRunner::TestRunner(const std::vector<std::string>& uuids, Options options) : state_(std::make_unique<State>()) {
  state_->options = std::move(options);
  state_->add_event_source(state_->timer.get());
  state_->set_tick_interval(kTickInterval);
  for (const std::string& uuid : uuids)
    state_->add_event_source(state_->workers.emplace_back(uuid, "", state_->options).get_fd());
}

TestRunner::~TestRunner() = default;

int TestRunner::get_fd() const { return state_->events.get(); }

bool TestRunner::poll_status() {
  if (state_->finished) return true;
  uint64_t ticks = 0;
  const bool has_ticked = read(state_->timer.get(), &ticks, sizeof ticks) > 0;
  bool all_finished = true;
  for (WorkerMonitor& worker : state_->workers) all_finished &= worker.poll_status(has_ticked);
  if (all_finished) state_->collect_results();
  return state_->finished;
}

std::vector<Result> TestRunner::get_results() const { return state_->results; }

std::vector<Result> run_tests(const std::vector<std::string>& uuids, Options options) {
  TestRunner runner(uuids, std::move(options));
  pollfd events{.fd = runner.get_fd(), .events = POLLIN};
  while (!runner.poll_status()) poll(&events, 1, -1);
  return runner.get_results();
}

}  // namespace cuwarden::selftest
