// Lets a proxy track and terminate an attempt through the shared state, even after its supervisor has crashed.
#pragma once

#include <functional>

#include "supervise/process/clock.h"
#include "supervise/process/outcome.h"
#include "supervise/process/shared_state.h"
#include "supervise/session/session.h"

namespace cuwarden::supervise {

class SupervisorHandle {
 public:
  // `supervisor_pid` is a child of this process, which is a subreaper. It is set to 0 once that child is reaped.
  SupervisorHandle(SharedJobState& shared_state, const Session* session, pid_t& supervisor_pid)
      : shared_state_(shared_state), session_(session), supervisor_pid_(supervisor_pid) {}

  // Call after each SIGCHLD.
  void reap_children();

  // Returns true if the supervisor has exited and left no program to wait for, or if the kill deadline has passed.
  bool is_attempt_over() const;
  Time get_kill_deadline() const { return kill_deadline_; }

  // Notifies the supervisor that the job's termination was requested.
  void notify_interrupt() const;

  // Call before sending a signal, which would truncate a dump in progress.
  void wait_for_session_dumps(const std::function<bool()>& should_cancel) const;

  // Sends SIGKILL to all of the job's processes, and sets the kill deadline.
  void kill_job();

  Outcome get_outcome() const;

 private:
  SharedJobState& shared_state_;
  const Session* session_;
  pid_t& supervisor_pid_;
  Time kill_deadline_ = Time::max();
};

}  // namespace cuwarden::supervise
