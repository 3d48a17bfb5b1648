#include "gpu/xid/xid.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "base/procfs.h"
#include "base/system.h"
#include "gpu/xid/xid_table.h"

namespace cuwarden::gpu {
namespace {

constexpr int kUncorrectableEccXid = 48;
constexpr int kUncontainedErrorXid = 95;
constexpr int kUnrecoveredEccXid = 140;

// In a container the log's pids are the host's, so process names are compared instead.
bool names_only_other_processes(const XidEvent& event, const JobIdentity& job) {
  if (event.processes.empty() || (!job.has_host_pids && job.process_names.empty())) return false;
  return std::ranges::none_of(event.processes, [&](const NamedProcess& process) {
    if (job.has_host_pids) return std::ranges::count(job.pids, process.pid) > 0;
    return process.name.empty() || std::ranges::count(job.process_names, process.name) > 0;
  });
}

// Whether the results of a job that got no CUDA error may be wrong.
bool may_corrupt_data(const XidEvent& event, const JobIdentity& job) {
  if (event.in_mig_instance) return false;  // an error in the job's own instance would have reached the job
  if (event.code == kUncorrectableEccXid) return !names_only_other_processes(event, job);
  return event.code == kUncontainedErrorXid || event.code == kUnrecoveredEccXid;
}

}  // namespace

std::string_view get_action_advice(Action action) {
  constexpr std::array advice{
      "The GPU needs no action.",
      "Start the program again; the GPU needs no reset.",
      "The GPU needs a reset.",
      "Only a reboot will bring the GPU back.",
      "Switch the machine off and on again; a reboot leaves the GPU powered.",
  };
  return advice.at(static_cast<size_t>(action));
}

std::optional<Action> decode_recovery_action(unsigned number) {
  constexpr std::array kActions{
      Action::none,
      Action::reset_gpu,
      Action::reboot,
      Action::restart_program,  // drain peer-to-peer traffic
      Action::reset_gpu,        // drain and reset
      Action::restart_program,  // recover the IMEX domain
      Action::reset_gpu,        // bus reset
      Action::reboot,           // system reboot
  };
  return number < kActions.size() ? std::optional(kActions[number]) : std::nullopt;
}

bool is_machine_wide(const XidEvent& event) {
  return !event.code && !event.lost && event.meaning.action == Action::reboot;
}

bool is_warning(const XidEvent& event) {
  return event.code && event.meaning.action == Action::none &&
         (!event.meaning.known || decode_xid(*event.code, event.message).is_warning);
}

XidAttribution attribute_xid(const XidEvent& event, const JobIdentity& job) {
  const auto is_event_gpu = [&](const std::string& id) { return !id.empty() && (id == event.uuid || id == event.pci); };
  if (!is_machine_wide(event) && std::ranges::none_of(job.gpus, is_event_gpu)) return XidAttribution::other;

  // For a GPU failure, the log names whichever process was calling the driver.
  if (event.meaning.action >= Action::reset_gpu)
    return job.faulted || may_corrupt_data(event, job) ? XidAttribution::whole_gpu : XidAttribution::unaffected;

  const bool names_others = names_only_other_processes(event, job);
  if (const XidCause cause = event.meaning.cause; cause != XidCause::program && cause != XidCause::earlier_error) {
    const bool terminates_one_process =
        event.meaning.action == Action::restart_program && event.code != kRecoveryActionXid;
    const bool belongs_to_other_job = names_others || (event.in_mig_instance && !job.faulted);
    return terminates_one_process && belongs_to_other_job ? XidAttribution::other : XidAttribution::whole_gpu;
  }

  // On a shared GPU the log may name an unrelated process. The driver reports a fault to the process that caused it.
  if (!job.faulted || names_others) return XidAttribution::other;
  if (job.has_host_pids && !event.processes.empty()) return XidAttribution::job;
  return event.uptime.value_or(job.last_healthy_uptime) >= job.last_healthy_uptime ? XidAttribution::probably_job
                                                                                   : XidAttribution::other;
}

bool is_host_pid_namespace() {
  // The initial PID namespace has a fixed inode number, PROC_PID_INIT_INO.
  return read_link_target(get_system_path("/proc/self/ns/pid")) == "pid:[4026531836]";
}

double get_uptime() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace cuwarden::gpu
