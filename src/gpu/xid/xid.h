// The meaning of the driver's error reports (Xids), and their attribution to jobs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/enum_names.h"
#include "base/recovery_action.h"

namespace cuwarden::gpu {

using Action = RecoveryAction;

// Incidents store the values.
enum class XidCause { unknown = 0, program = 1, driver = 2, hardware = 3, earlier_error = 4 };

inline std::string_view to_string(Action action) { return get_enum_name(kRecoveryActionNames, action); }

inline constexpr auto kXidCauseNames = std::to_array<EnumName<XidCause>>({
    {XidCause::unknown, "unknown"},
    {XidCause::program, "program"},
    {XidCause::driver, "driver"},
    {XidCause::hardware, "hardware"},
    {XidCause::earlier_error, "earlier-error"},
});
inline std::string_view to_string(XidCause cause) { return get_enum_name(kXidCauseNames, cause); }

std::string_view get_action_advice(Action action);  // a sentence

struct XidMeaning {
  bool known = false;
  std::string text;  // a phrase such as "a kernel used an address that is not mapped"
  XidCause cause = XidCause::unknown;
  Action action = Action::none;
};

// `message` is the text after the code in the kernel log. The severity of some codes depends on it.
XidMeaning get_xid_meaning(int code, std::string_view message = {});

struct NamedProcess {
  int pid = 0;       // in the host's PID namespace
  std::string name;  // at most 15 characters; may be empty
  bool operator==(const NamedProcess&) const = default;
};

// A burst of one Xid on one GPU, or a fatal state that the driver reports without an Xid.
struct XidEvent {
  std::optional<int> code;  // absent for a state without an Xid
  std::string pci;          // "0000:3b:00"; empty if the log has no address
  std::string uuid;         // empty if unknown
  XidMeaning meaning;
  bool lost = false;                    // the GPU has fallen off the bus
  bool initialization_failed = false;   // the driver could not initialize the GPU
  bool in_mig_instance = false;         // the log attributes it to one MIG instance
  uint64_t count = 1;                   // lines in the burst
  std::string message;                  // the first line's text; untrusted
  std::string time_text;                // the first line's timestamp, verbatim; may be empty
  std::optional<double> uptime;         // of the last line, in seconds since boot
  std::vector<NamedProcess> processes;  // the most recently named; one may be unrelated
  std::optional<uint64_t> address;      // Xid 31: the faulting page, if equal in all lines
  std::optional<bool> write;            // Xid 31, likewise
  std::vector<std::string> units;       // Xid 13: the first few, as "GPC 1, TPC 5"
};

// The events that a kernel log contains.
struct KernelLog {
  std::vector<XidEvent> events;     // in order of first appearance
  Action action = Action::none;     // the most severe
  uint64_t dropped_line_count = 0;  // lines beyond the limit on distinct events; they still count for `action`
};

inline constexpr int kRecoveryActionXid = 154;

// True for the fatal error of nvidia_uvm, the only event that applies to every GPU.
bool is_machine_wide(const XidEvent& event);

// True if the event calls for no known action but may indicate a defect: an unknown code, for example.
bool is_warning(const XidEvent& event);

// Distinguishes a job's Xids from those of other jobs.
struct JobIdentity {
  std::vector<std::string> gpus;  // UUIDs or PCI addresses of the GPUs that it used
  std::vector<int> pids;
  bool faulted = false;                    // the driver reported a fault to it, or it hung
  bool has_host_pids = false;              // is_host_pid_namespace(); the log has host PIDs
  std::vector<std::string> process_names;  // as in /proc/PID/comm; used instead of `pids` in a container
  double last_healthy_uptime = 0;          // a get_uptime() value from before any fault
};

// Incidents store the values.
enum class XidAttribution {
  job = 0,           // it faulted, and the log names one of its processes
  probably_job = 1,  // inferred: it faulted on that GPU, and no other process is named
  whole_gpu = 2,     // a GPU that it used failed; it is affected, but not the cause
  other = 3,         // another job's or another GPU's
  unaffected = 4,    // a GPU that it used needs recovery, but it had no fault and its data is intact
};

XidAttribution attribute_xid(const XidEvent& event, const JobIdentity& job);

bool is_host_pid_namespace();

// Seconds since boot, on the kernel log's clock.
double get_uptime();

// Decodes the driver's recovery action number, from NVML or Xid 154. Absent for an unknown `number`.
std::optional<Action> decode_recovery_action(unsigned number);

}  // namespace cuwarden::gpu
