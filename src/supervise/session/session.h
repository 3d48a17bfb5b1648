// Creates and removes the directory through which agents communicate with their monitor (trace/session.h).
//
// It is locked for its supervisor's lifetime, so an unlocked one is stale. Its name contains the pid that identifies
// the job to the user.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "supervise/process/spawn.h"
#include "supervise/session/options.h"

namespace cuwarden::supervise {

inline constexpr const char* kAgentFile = "libcuwarden-agent.so";
inline constexpr const char* kAuditFile = "libcuwarden-audit.so";

// `inspect --dump` creates this file and notifies the monitor, which writes the report into it and unlinks it.
inline constexpr const char* kDumpRequestFile = "dump-request";

class Session {
 public:
  // Throws if the driver or the agent is missing, or if the directory cannot be created.
  Session(pid_t owner_pid, const Options& options);
  Session(const Session&) = delete;
  ~Session() { remove_directory(); }

  const fs::path& get_directory() const { return directory_; }
  const fs::path& get_driver_path() const { return driver_path_; }
  int get_notification_fd() const { return notification_fifo_.get(); }

  // Returns the environment variables that make a new process load the agent.
  EnvironmentVariables get_variables() const;

  // Prepares an unused session for another job. Renames it, so that a process that knows the old path cannot be
  // mistaken for part of that job. Returns false if the directory's contents have changed.
  bool rename_directory_for_reuse();
  // Updates another process's copy of this object after rename_directory_for_reuse().
  void set_directory(fs::path directory) { directory_ = std::move(directory); }

  void remove_directory() const;

 private:
  void create_session_files(const trace::Settings& settings);

  fs::path library_directory_, driver_path_, directory_;
  Fd lock_, notification_fifo_;
  bool needs_separate_arrays_ = false;
  int reuse_count_ = 0;
};

// Creates a session that this process owns. On failure, logs the error and returns null.
std::unique_ptr<Session> try_create_session(const Options& options);

// Returns the first writable candidate with `required_bytes` free, else the one with the most free space.
std::optional<fs::path> select_session_parent(const std::vector<fs::path>& candidates, uint64_t required_bytes);

// Returns the pid in a session directory's name, or nullopt for any other file.
std::optional<pid_t> parse_session_owner(const fs::path& directory);

// Removes this user's sessions in `parent_directory` whose supervisors have exited.
void remove_stale_sessions(const fs::path& parent_directory);

}  // namespace cuwarden::supervise
