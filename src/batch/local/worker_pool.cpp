#include "batch/local/worker_pool.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/subprocess.h"
#include "batch/job_file/parser.h"

namespace cuwarden::batch {
namespace {

// Returns nullopt if no message is available, and an empty string if the peer has disconnected.
std::optional<std::string_view> receive_worker_message(int socket, int flags) {
  static std::array<char, kMaxCommandBytes + (16 << 10)> buffer;
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket, buffer.data(), buffer.size(), flags));
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  return std::string_view(buffer.data(), std::max<ssize_t>(size, 0));
}

// If the peer has disconnected, the next receive_worker_message() reports it.
void send_worker_message(int socket, std::string_view message) {
  if (TEMP_FAILURE_RETRY(send(socket, message.data(), message.size(), MSG_NOSIGNAL)) < 0) shutdown(socket, SHUT_RDWR);
}

// Starts the worker in a new session, so that signals from the terminal or to the runner's process group miss it.
pid_t spawn_worker_process(std::vector<std::string> arguments, const Fd& socket, const Fd& lock) {
  const std::vector<char*> argv = make_argv(arguments);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, lock.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  sigset_t no_signals, all_signals;
  sigemptyset(&no_signals);
  sigfillset(&all_signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &no_signals);
  posix_spawnattr_setsigdefault(&attributes, &all_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a worker");
  return pid;
}

}  // namespace

WorkerPool::WorkerPool(StateDirectory state_directory, std::vector<std::string> arguments)
    : state_directory_(std::move(state_directory)), arguments_(std::move(arguments)) {}

void WorkerPool::adopt_workers(JobTable& job_table) {
  std::vector<Attempt> last_records;
  for (const fs::path& path : list_directory_or_throw(state_directory_.get_journal_directory())) {
    if (path.extension() == kSlurmJournalExtension) continue;
    const std::vector<Attempt> attempts = read_journal(path);
    for (const Attempt& attempt : attempts) job_table.record_attempt(attempt);
    workers_.push_back(
        {.journal_path = path, .attempt = attempts.empty() ? std::nullopt : std::optional(attempts.back())});
  }
  std::set<JobId> unclaimed = job_table.get_running_jobs();
  for (Worker& worker : workers_) {
    const bool is_current = worker.attempt && unclaimed.contains(worker.attempt->job_id) &&
                            job_table.get_job(worker.attempt->job_id).attempt.number == worker.attempt->number;
    if (is_current) unclaimed.erase(worker.attempt->job_id);
    if (!is_current) worker.attempt.reset();
  }
  // Their journals were lost in a power failure.
  for (const JobId id : unclaimed) {
    const Attempt& attempt = job_table.get_job(id).attempt;
    if (attempt.node.empty())
      workers_.push_back({state_directory_.get_journal_directory() / generate_unique_name(), attempt});
  }
}

WorkerPool::Worker& WorkerPool::spawn_worker() {
  Worker worker{.journal_path = state_directory_.get_journal_directory() / generate_unique_name()};
  worker.journal.emplace(worker.journal_path);
  const Fd lock = open_file(worker.journal_path, O_WRONLY | O_APPEND);
  try_lock_file(lock);
  std::array<int, 2> sockets;
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) != 0) throw_errno("cannot start a worker");
  worker.socket = Fd(sockets[0]);
  std::vector<std::string> arguments = {state_directory_.get_root(), worker.journal_path};
  arguments.insert(arguments.end(), arguments_.begin(), arguments_.end());
  worker.pid = spawn_worker_process(make_helper_command("batch-worker", arguments), Fd(sockets[1]), lock);
  return workers_.emplace_back(std::move(worker));
}

bool WorkerPool::is_busy() const {
  return std::ranges::any_of(workers_, [](const Worker& worker) { return worker.attempt.has_value(); });
}

void WorkerPool::start_attempt(const JobAssignment& assignment) {
  const auto idle_worker =
      std::ranges::find_if(workers_, [](const Worker& worker) { return worker.socket && !worker.attempt; });
  Worker& worker = idle_worker == workers_.end() ? spawn_worker() : *idle_worker;
  // The journal is written first, so that no job runs without a record.
  worker.journal->append_attempt(assignment.attempt);
  send_worker_message(worker.socket.get(), serialize_assignment(assignment));
  worker.attempt = assignment.attempt;
}

void WorkerPool::request_stop(const Attempt& attempt) const {
  open_file(state_directory_.get_stop_request_path(attempt), O_WRONLY | O_CREAT);
}

void WorkerPool::add_descriptors(std::vector<pollfd>& descriptors) const {
  for (const Worker& worker : workers_) {
    if (worker.socket) descriptors.push_back({worker.socket.get(), POLLIN});
  }
}

std::optional<Attempt> WorkerPool::receive_result(Worker& worker) const {
  const std::optional<std::string_view> message = receive_worker_message(worker.socket.get(), MSG_DONTWAIT);
  if (!message) return std::nullopt;
  std::optional<Attempt> result = parse_attempt(*message);
  if (!result || ++worker.completed_job_count == kJobsPerJournal) worker.socket = Fd();
  return result;
}

std::optional<Attempt> WorkerPool::recover_result(const Worker& worker) const {
  Attempt attempt = *worker.attempt;
  for (const Attempt& record : read_journal(worker.journal_path)) {
    if (record.job_id == attempt.job_id && record.number == attempt.number && record.state != JobState::running)
      return record;
  }
  attempt.state = JobState::queued;
  return kill_orphaned_attempt(attempt, state_directory_) ? std::optional(attempt) : std::nullopt;
}

std::vector<Attempt> WorkerPool::collect_results(bool check_disconnected) {
  std::vector<Attempt> results;
  workers_.remove_if([&](Worker& worker) {
    const bool has_exited = !worker.socket && check_disconnected && !is_file_locked(worker.journal_path);
    std::optional<Attempt> result = worker.socket                  ? receive_result(worker)
                                    : has_exited && worker.attempt ? recover_result(worker)
                                                                   : std::nullopt;
    if (result) {
      if (result->state != JobState::succeeded)
        obsolete_files_.push_back(state_directory_.get_stop_request_path(*result));
      results.push_back(std::move(*result));
      worker.attempt.reset();
    }
    if (!has_exited || worker.attempt) return false;
    if (worker.pid != 0) waitpid(worker.pid, nullptr, 0);
    obsolete_files_.push_back(worker.journal_path);
    return true;
  });
  return results;
}

void WorkerPool::stop_idle_workers() {
  workers_.remove_if([](Worker& worker) {
    if (worker.attempt) return false;
    fs::remove(worker.journal_path);
    const bool is_connected = static_cast<bool>(std::exchange(worker.socket, Fd()));
    if (is_connected) waitpid(worker.pid, nullptr, 0);
    return true;
  });
}

void run_worker(const StateDirectory& state_directory, const fs::path& journal_path,
                const LaunchOptions& launch_options) {
  prctl(PR_SET_NAME, "cuw-worker");
  Journal journal(journal_path);
  const ResultSyncer syncer(state_directory.get_root());
  AttemptRunner attempt_runner(launch_options, state_directory);
  for (;;) {
    const std::vector<JobAssignment> assignments =
        parse_assignments(receive_worker_message(STDIN_FILENO, 0).value_or(""));
    if (assignments.empty()) break;
    const ScopedSignalBlock signal_block;
    Attempt result = attempt_runner.run_attempt(assignments.front(), signal_block);
    try {
      journal.append_attempt(result);
    } catch (const std::system_error& error) {
      result.host_error = error.what();
    }
    send_worker_message(STDIN_FILENO, serialize_attempt(result));
  }
  if (fs::exists(journal_path)) journal.seal_records(syncer);
}

}  // namespace cuwarden::batch
