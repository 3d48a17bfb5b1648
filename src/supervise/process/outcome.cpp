#include "supervise/process/outcome.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "supervise/process/signal_state.h"

namespace cuwarden::supervise {
namespace {

const FieldTable<Outcome> kOutcomeFields{Omit::if_zero,
                                         {{"ending", &Outcome::exit_reason, kExitReasonNames, Omit::never},
                                          {"status", &Outcome::status, Omit::never},
                                          {"signal", &Outcome::signal},
                                          {"attempts", &Outcome::attempt_count, Omit::if_null},
                                          {"gpus", &Outcome::gpus},
                                          {"kind", &Outcome::kind},
                                          {"summary", &Outcome::summary},
                                          {"fingerprint", &Outcome::fingerprint},
                                          {"incident", &Outcome::incident_directory}}};

ExitReason get_exit_reason(const ExitConditions& conditions) {
  if (conditions.faulted) return ExitReason::fault;
  if (conditions.hung) return ExitReason::hang;
  return conditions.interrupted ? ExitReason::interrupted : ExitReason::exited;
}

}  // namespace

Outcome compute_outcome(const ExitConditions& conditions) {
  const auto make_exit_outcome = [&](int status) {
    return Outcome{.exit_reason = get_exit_reason(conditions), .status = status};
  };
  const auto make_signal_outcome = [&](int signal) {
    return Outcome{.exit_reason = get_exit_reason(conditions), .status = 128 + signal, .signal = signal};
  };
  // A shell breaks out of a loop only if the command was terminated by SIGINT.
  if (conditions.kill_requested) return make_signal_outcome(SIGINT);
  if (conditions.hung) return make_exit_outcome(kExitHang);
  if (conditions.faulted && conditions.terminated_by_supervisor) return make_exit_outcome(kExitUnreportedFault);
  if (WIFSIGNALED(conditions.wait_status)) return make_signal_outcome(WTERMSIG(conditions.wait_status));
  const int status = WEXITSTATUS(conditions.wait_status);
  return make_exit_outcome(status == 0 && (conditions.faulted || conditions.has_error_finding) ? kExitUnreportedFault
                                                                                               : status);
}

void exit_with_outcome(const Outcome& outcome) {
  if (outcome.signal != 0) {
    prctl(PR_SET_DUMPABLE, 0);  // this process's core file would overwrite the program's
    signal(outcome.signal, SIG_DFL);
    raise(outcome.signal);
    const sigset_t signal_mask = make_signal_set({outcome.signal});
    sigprocmask(SIG_UNBLOCK, &signal_mask, nullptr);
  }
  _exit(outcome.status);  // PID 1 survives its own signal
}

Json write_outcome(const Outcome& outcome) {
  Json json = to_json(outcome, kOutcomeFields);
  if (outcome.attempt_count == 1) json.erase_member("attempts");
  return json;
}

Outcome read_outcome(const Json& json) { return from_json<Outcome>(json, kOutcomeFields); }

std::string to_json_line(const Outcome& outcome) { return write_outcome(outcome).to_string(); }

Outcome parse_outcome(std::string_view line) { return read_outcome(Json::parse_text(line)); }

}  // namespace cuwarden::supervise
