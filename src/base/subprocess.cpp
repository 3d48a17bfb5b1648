#include "base/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <deque>
#include <format>

namespace cuwarden {
namespace {

using Clock = std::chrono::steady_clock;
using Termination = SubprocessResult::Termination;

constexpr size_t kMaxOutputBytes = size_t{16} << 20;
// A normal exit can take most of a second, to free the memory of a large GPU.
constexpr auto kKillTimeout = std::chrono::seconds(2);

// Returns the write end, and registers `read_end` with `epoll_fd`.
Fd make_pipe(Fd& read_end, const Fd& epoll_fd) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot create a pipe");
  read_end = Fd(ends[0]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  epoll_event readable{.events = EPOLLIN};
  epoll_ctl(epoll_fd.get(), EPOLL_CTL_ADD, ends[0], &readable);
  const Fd write_end(ends[1]);
  // Avoids descriptors 0 to 2, which are free if a standard stream was closed.
  return Fd(fcntl(write_end.get(), F_DUPFD_CLOEXEC, 3));
}

struct ExecRequest {
  char** argv;
  char** environment;
  int stdout_fd, stderr_fd;
  pid_t parent;
  int error;
};

// Shares the parent's memory until the exec, like posix_spawn, which cannot set PR_SET_PDEATHSIG.
int exec_in_child(void* argument) {
  ExecRequest& request = *static_cast<ExecRequest*>(argument);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != request.parent) _exit(127);
  dup2(request.stdout_fd, STDOUT_FILENO);
  dup2(request.stderr_fd, STDERR_FILENO);
  close(STDIN_FILENO);
  open("/dev/null", O_RDONLY);
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  sigset_t empty_mask;
  sigemptyset(&empty_mask);
  sigprocmask(SIG_SETMASK, &empty_mask, nullptr);
  execvpe(request.argv[0], request.argv, request.environment);
  request.error = errno;
  _exit(127);
}

pid_t spawn_child(ExecRequest& request) {
  std::vector<char> stack(size_t{256} << 10);
  sigset_t full_mask;
  sigset_t previous_mask;
  sigfillset(&full_mask);
  pthread_sigmask(SIG_SETMASK, &full_mask, &previous_mask);
  const pid_t pid = clone(exec_in_child, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &request);
  if (pid < 0) request.error = errno;
  pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
  return pid;
}

// Reads all available bytes, whatever the capacity of `pipe`, in one call, so that continuous output cannot delay the
// timeout.
void append_pipe_contents(std::string& text, const Fd& pipe, const Fd& epoll_fd) {
  int available_bytes = 0;
  ioctl(pipe.get(), FIONREAD, &available_bytes);
  std::string chunk(std::max(available_bytes, 1), '\0');
  const ssize_t count = read(pipe.get(), chunk.data(), chunk.size());
  if (count == 0) epoll_ctl(epoll_fd.get(), EPOLL_CTL_DEL, pipe.get(), nullptr);
  if (count > 0) text.append(chunk.data(), std::min<size_t>(count, kMaxOutputBytes - text.size()));
}

// A child's pipes close shortly before it can be reaped, so the poll interval is reset after each event, then grows.
void wait_for_subprocesses(const std::vector<Subprocess*>& children) {
  std::chrono::microseconds poll_interval(100);
  while (true) {
    std::vector<pollfd> running;
    for (Subprocess* child : children) {
      if (!child->poll_status()) running.push_back({.fd = child->get_fd(), .events = POLLIN});
    }
    if (running.empty()) return;
    const timespec timeout{.tv_nsec = poll_interval.count() * 1000};
    const bool has_event = ppoll(running.data(), running.size(), &timeout, nullptr) > 0;
    poll_interval =
        std::chrono::microseconds(has_event ? 100 : std::min<int64_t>(poll_interval.count() * 3 / 2, 20'000));
  }
}

}  // namespace

std::vector<std::string> build_environment(const EnvironmentChanges& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "=")))) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

std::vector<char*> make_argv(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::string SubprocessResult::describe_termination() const {
  std::string_view last_line = stderr_text.empty() ? stdout_text : stderr_text;
  last_line = last_line.substr(0, last_line.find_last_not_of(" \r\n") + 1);
  last_line = last_line.substr(last_line.rfind('\n') + 1, 300);
  const std::string suffix = last_line.empty() ? "" : std::format(": {}", last_line);
  switch (termination) {
    case Termination::exited: return std::format("exited with status {}{}", code, suffix);
    case Termination::signalled:
      return std::format("was terminated by signal {} ({}){}", code, strsignal(code), suffix);
    case Termination::timed_out: return "timed out";
    case Termination::unkillable: return std::format("timed out, and cannot be killed (process {})", pid);
    case Termination::not_started: break;
  }
  return std::format("could not be started: {}", std::strerror(code));
}

std::vector<std::string> make_helper_command(std::string_view name, const std::vector<std::string>& arguments) {
  // Unlike the executable's path, this link refers to the same version after an upgrade during a long job.
  std::vector<std::string> argv{"/proc/self/exe", std::string(name)};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return argv;
}

Subprocess::Subprocess(SubprocessOptions options)
    : options_(std::move(options)), epoll_fd_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_fd_) throw_errno("cannot start " + options_.argv.at(0));
  deadline_ = Clock::now() + std::min<std::chrono::nanoseconds>(options_.timeout, std::chrono::years(100));
  const Fd stdout_fd = make_pipe(stdout_pipe_, epoll_fd_);
  const Fd stderr_fd = make_pipe(stderr_pipe_, epoll_fd_);
  std::vector<std::string> environment = build_environment(options_.environment);
  std::vector<char*> argv = make_argv(options_.argv);
  std::vector<char*> envp = make_argv(environment);
  ExecRequest request{argv.data(), envp.data(), stdout_fd.get(), stderr_fd.get(), getpid(), 0};
  result_.pid = spawn_child(request);
  if (request.error == 0) return;
  if (result_.pid > 0) waitpid(result_.pid, nullptr, 0);
  result_ = {.termination = Termination::not_started, .code = request.error};
  has_finished_ = true;
}

void Subprocess::read_output() {
  append_pipe_contents(result_.stdout_text, stdout_pipe_, epoll_fd_);
  append_pipe_contents(result_.stderr_text, stderr_pipe_, epoll_fd_);
  if (!options_.on_line) return;
  size_t start = 0;
  for (size_t end = 0; (end = result_.stdout_text.find('\n', start)) != std::string::npos; start = end + 1) {
    options_.on_line(std::string_view(result_.stdout_text).substr(start, end - start));
  }
  result_.stdout_text.erase(0, start);
}

void Subprocess::kill_process_group() {
  kill(-result_.pid, SIGKILL);
  was_killed_ = true;
  deadline_ = Clock::now() + kKillTimeout;
}

bool Subprocess::poll_status() {
  if (has_finished_) return true;
  // If other code reaped the child, its status is lost, and must not be reported as success.
  int status = W_EXITCODE(255, 0);
  const bool has_exited = waitpid(result_.pid, &status, WNOHANG) != 0;
  read_output();
  if (has_exited) {
    result_.termination = was_killed_         ? Termination::timed_out
                          : WIFEXITED(status) ? Termination::exited
                                              : Termination::signalled;
    result_.code = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
    has_finished_ = true;
  } else if (Clock::now() >= deadline_ && was_killed_) {
    result_.termination = Termination::unkillable;
    has_finished_ = true;
  } else if (Clock::now() >= deadline_) {
    kill_process_group();
  }
  return has_finished_;
}

void Subprocess::terminate_process() {
  options_.on_line = nullptr;
  if (poll_status()) return;
  if (!was_killed_) kill_process_group();
  wait_for_subprocesses({this});
}

SubprocessResult run_subprocess(SubprocessOptions options) {
  Subprocess child(std::move(options));
  wait_for_subprocesses({&child});
  return child.get_result();
}

std::vector<SubprocessResult> run_subprocesses(std::vector<SubprocessOptions> options_list) {
  std::deque<Subprocess> children;
  std::vector<Subprocess*> child_pointers(options_list.size());
  std::ranges::transform(options_list, child_pointers.begin(),
                         [&](SubprocessOptions& options) { return &children.emplace_back(std::move(options)); });
  wait_for_subprocesses(child_pointers);
  std::vector<SubprocessResult> results(child_pointers.size());
  std::ranges::transform(child_pointers, results.begin(), &Subprocess::get_result);
  return results;
}

}  // namespace cuwarden
