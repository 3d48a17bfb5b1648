// Subprocesses with a timeout. A driver call on an unresponsive GPU can block indefinitely and ignore SIGKILL, so such
// calls run in a subprocess. Every wait is bounded: an unkillable subprocess is abandoned and reported.
//
// A subprocess has its own process group, default signal dispositions and /dev/null as standard input. It is killed
// when the thread that started it exits.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace cuwarden {

using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;  // nullopt removes a variable

// Returns the current environment with `changes` applied, as NAME=VALUE entries.
std::vector<std::string> build_environment(const EnvironmentChanges& changes);

// Returns a null-terminated array of pointers into `strings`, for exec.
std::vector<char*> make_argv(std::vector<std::string>& strings);

struct SubprocessOptions {
  std::vector<std::string> argv;  // argv[0] is looked up in PATH
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  EnvironmentChanges environment;
  std::function<void(std::string_view)> on_line;  // if set, receives each complete line of standard output
};

struct SubprocessResult {
  enum class Termination { exited, signalled, timed_out, unkillable, not_started };

  Termination termination = Termination::not_started;
  int code = 0;  // the exit status, the signal, or errno for not_started
  pid_t pid = 0;
  std::string stdout_text;  // excludes lines passed to on_line; each stream keeps its first 16 MiB
  std::string stderr_text;

  bool has_succeeded() const { return termination == Termination::exited && code == 0; }
  bool has_timed_out() const { return termination == Termination::timed_out || termination == Termination::unkillable; }
  std::string describe_termination() const;  // "exited with status 3: <last output line>", "timed out"
};

// Returns the argv of a hidden subcommand. It executes /proc/self/exe, so unit tests cannot use it.
std::vector<std::string> make_helper_command(std::string_view name, const std::vector<std::string>& arguments = {});

// The prefix of a helper's process title.
inline constexpr std::string_view kHelperPrefix = "cuw-";

// For event loops: poll get_fd(), and call poll_status() when it is readable, and periodically to enforce the timeout.
class Subprocess {
 public:
  explicit Subprocess(SubprocessOptions options);
  Subprocess(const Subprocess&) = delete;
  ~Subprocess() { terminate_process(); }

  int get_fd() const { return epoll_fd_.get(); }
  pid_t get_pid() const { return result_.pid; }

  // Reads pending output and enforces the timeout, without blocking. Returns true once the result is final.
  bool poll_status();

  // Kills the process group, and waits up to 2 s for the subprocess to exit.
  void terminate_process();

  const SubprocessResult& get_result() const { return result_; }

 private:
  void read_output();
  void kill_process_group();

  SubprocessOptions options_;
  SubprocessResult result_;
  Fd stdout_pipe_, stderr_pipe_, epoll_fd_;
  std::chrono::steady_clock::time_point deadline_;
  bool was_killed_ = false;
  bool has_finished_ = false;
};

SubprocessResult run_subprocess(SubprocessOptions options);

// Runs the subprocesses concurrently. The results are in the order of `options_list`.
std::vector<SubprocessResult> run_subprocesses(std::vector<SubprocessOptions> options_list);

}  // namespace cuwarden
