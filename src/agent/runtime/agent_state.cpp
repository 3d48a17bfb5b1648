#include "agent/runtime/agent_state.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "agent/runtime/driver_api.h"
#include "agent/runtime/session_access.h"
#include "agent/runtime/thread_sanitizer.h"

namespace cuwarden::agent {
namespace {

std::string read_file_prefix(const std::string& path, size_t limit) {
  std::string bytes(limit, '\0');
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  bytes.resize(std::max<ssize_t>(read(fd, bytes.data(), limit), 0));
  if (fd >= 0) close(fd);
  return bytes;
}

void record_identity(trace::Writer& trace) {
  std::error_code ignored;
  const std::string executable = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const std::string command = read_file_prefix("/proc/self/cmdline", 4096);
  trace.append_definition(trace::EntryKind::process,
                          {get_string_bytes(executable), get_object_bytes('\0'), get_string_bytes(command)});
}

}  // namespace

Process* join_session(void (*exit_handler)()) {
  const char* session = std::getenv(trace::kSessionVariable);
  if (session == nullptr) return nullptr;
  const std::string directory = std::string(session) + '/';
  trace::Settings settings;
  const std::string stored = read_file_prefix(directory + trace::kSettingsFile, sizeof settings + 1);
  if (stored.size() != sizeof settings) {
    if (faccessat(AT_FDCWD, session, R_OK, AT_EACCESS) != 0 && errno == EACCES)
      std::fputs(kInaccessibleSessionMessage, stderr);
    return nullptr;
  }
  stored.copy(reinterpret_cast<char*>(&settings), sizeof settings);

  int version = 0;
  DRIVER(cuDriverGetVersion)(&version);
  const std::string stem = directory + std::to_string(getpid()) + '-' + std::to_string(read_monotonic_clock());
  trace::Writer* trace = trace::Writer::create_file(stem + trace::kTraceSuffix, version).release();
  if (trace == nullptr) return nullptr;
  record_identity(*trace);

  pthread_atfork(nullptr, nullptr, [] { active_process = nullptr; });
  return new Process{*trace, trace->get_header(), settings, directory, stem, exit_handler};
}

void record_internal_error() { get_process().header.has_internal_error = true; }

void notify_monitor() {
  // Opened for reading too, so that it neither blocks nor raises SIGPIPE when there is no reader.
  const int fd = open((get_process().session + trace::kNotificationFifo).c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) return;
  [[maybe_unused]] const ssize_t written_bytes = write(fd, "", 1);  // a full pipe is already readable
  close(fd);
}

void add_diagnostic(const trace::Diagnostic& note) {
  get_process().trace.add_diagnostic(note);
  notify_monitor();
}

void start_thread(const char* name, std::function<void()> body) {
  struct ScopedSignalBlock {
    sigset_t previous{};
    ScopedSignalBlock() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &previous);
    }
    ~ScopedSignalBlock() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
  } const inherited_signal_mask;

  std::thread thread([body = std::move(body)] {
    const IgnoredByThreadSanitizer ignored;
    try {
      body();
    } catch (const std::exception&) {
      record_internal_error();
    }
  });
  pthread_setname_np(thread.native_handle(), name);
  thread.detach();
}

void sleep_for(uint64_t nanoseconds) { std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds)); }

}  // namespace cuwarden::agent
