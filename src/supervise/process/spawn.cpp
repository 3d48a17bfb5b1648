#include "supervise/process/spawn.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/subprocess.h"
#include "supervise/process/outcome.h"

namespace cuwarden::supervise {
namespace {

struct SpawnContext {
  char** argv;
  char** environment;
  const SignalState& signal_state;
  volatile pid_t pid = -1;
  volatile int error = 0;
};

// The functions from here to spawn_in_new_session() share the parent's memory until the exec, as in posix_spawn(),
// which can neither leave SIGCHLD ignored nor run a script that has no "#!".
int exec_program(void* argument) {
  SpawnContext& context = *static_cast<SpawnContext*>(argument);
  context.pid = getpid();  // the program may kill its group before the leader can store the pid
  context.signal_state.restore_inherited_state();
  execvpe(context.argv[0], context.argv, context.environment);
  context.error = errno;
  _exit(kExitNotFound);
}

void spawn_in_current_session(SpawnContext& context) {
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions): the child makes only system calls
  if (pid == 0) exec_program(&context);
  if (pid < 0) context.error = errno;
}

[[noreturn]] void run_session_leader(SpawnContext& context) {
  alignas(16) static std::array<char, 64 << 10> stack;
  setsid();
  const pid_t pid =
      clone(exec_program, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | CLONE_PARENT | SIGCHLD, &context);
  if (pid < 0) context.error = errno;
  _exit(0);
}

// An intermediate process creates the session, since a group leader behaves differently: `setsid COMMAND` does not
// wait.
void spawn_in_new_session(SpawnContext& context) {
  const pid_t leader_pid = vfork();  // NOLINT(bugprone-unsafe-functions): as above
  if (leader_pid == 0) run_session_leader(context);
  if (leader_pid < 0)
    context.error = errno;
  else
    waitpid(leader_pid, nullptr, 0);
}

}  // namespace

std::expected<pid_t, std::error_code> spawn_program(std::vector<std::string> command,
                                                    const EnvironmentVariables& variables,
                                                    const SignalState& signal_state, bool in_new_session) {
  std::vector<std::string> environment = build_environment({variables.begin(), variables.end()});
  std::vector<char*> argv = make_argv(command);
  std::vector<char*> envp = make_argv(environment);
  SpawnContext context{argv.data(), envp.data(), signal_state};
  (in_new_session ? spawn_in_new_session : spawn_in_current_session)(context);
  if (context.pid > 0 && context.error == 0) return context.pid;
  if (context.pid > 0) waitpid(context.pid, nullptr, 0);
  return std::unexpected(std::error_code(context.error, std::generic_category()));
}

}  // namespace cuwarden::supervise
