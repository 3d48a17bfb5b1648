// A session is the directory through which agents and their monitor communicate. Each works if the other has exited.
//
//   settings                    a Settings, written before the first agent starts
//   events                      the notification FIFO: an agent writes a byte for a new trace, and for a fault
//   lib/libcuda.so.1, .so       links to the agent
//   lib/libcuwarden-driver.so   a link to the real driver, which the agent depends on under this name
//   ipc-OWNER                   a socket that serves one process's guarded buffers to IPC importers
//   reclaim-GPU                 asks the --guard processes on that GPU to free memory (agent/tools/guard/pressure.h)
//   PID-START.trace             one process's trace (layout.h); created atomically
//   PID-START.core              its core dump without idle code; complete once the state is DumpState::written
//   PID-START.trigger           a FIFO: a byte written here dumps the running kernels, and terminates their context
//   PID-START.KERNEL.cubin      the code of a kernel that a ResultMismatch or an InvalidAccess names, if it has line
//                               information
#pragma once

#include <cstdint>

#include "trace/records.h"

namespace cuwarden::trace {

inline constexpr const char* kSessionVariable = "CUWARDEN_SESSION";
inline constexpr const char* kSettingsFile = "settings";
inline constexpr const char* kNotificationFifo = "events";
inline constexpr const char* kDriverLink = "lib/libcuwarden-driver.so";
inline constexpr const char* kAgentLink = "lib/libcuda.so.1";
inline constexpr const char* kTraceSuffix = ".trace";
inline constexpr const char* kDumpSuffix = ".core";
inline constexpr const char* kTriggerSuffix = ".trigger";
inline constexpr const char* kCubinSuffix = ".cubin";

// Bytes of surplus static TLS that a session makes the loader reserve. See agent/loader/audit.cpp.
inline constexpr unsigned kStaticTlsUnderAudit = 4096;

enum class Guard : uint8_t { off, end, front };
enum class Verify : uint8_t { off, within_budget, by_fraction };

inline constexpr uint64_t kAutomaticBudget = UINT64_MAX;  // sized from free GPU memory

struct Settings {
  bool dumps = true;
  bool sleep_in_waits = true;
  bool mark_every_launch = false;  // under --hang-timeout, to distinguish a long queue from a long kernel
  uint64_t slice = 0;              // the budget of --slice in nanoseconds, or 0
  Guard guard = Guard::off;
  bool guard_unmap_all = false;
  uint32_t guard_alignment = 512;
  uint64_t guard_budget = kAutomaticBudget;  // bytes of overhead allowed for giving small buffers their own regions
  Verify verify = Verify::off;
  double verify_fraction = 0;  // of each kernel's launches
  SanitizerChecks sanitize;
  double sanitize_budget = 0;          // the share of the run time, or 0 to check every launch
  FixedString<1024> sanitize_kernels;  // a POSIX extended regular expression to search for in the name, mangled or not
};

}  // namespace cuwarden::trace
