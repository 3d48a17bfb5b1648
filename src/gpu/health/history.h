// Per-GPU history of tests and faults, stored by UUID in the state directory. Concurrent writers are safe. Nothing here
// calls the driver, and a read costs a few system calls, so `run` reads it at every start. Writers throw if the state
// directory is unwritable; readers throw for a corrupted file or a newer format.
#pragma once

#include <cstdint>
#include <expected>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/enum_names.h"
#include "base/files.h"
#include "gpu/health/records.h"
#include "gpu/xid/xid.h"

namespace cuwarden::gpu {

struct Quarantine {
  TestRecord test;                   // the failure that caused it
  bool failed_after_reboot = false;  // the test failed again in a later boot
};

// Decides what clears a DriverFault, besides a reset, a reboot and clear_quarantine().
enum class FaultSource {
  xid,              // nothing else
  recovery_action,  // the driver withdraws it, which implies that the GPU was reset
  reading,          // a newer reading from NVML
  initialization,   // a later passing test, which has initialized the GPU
};

inline constexpr auto kFaultSourceNames = std::to_array<EnumName<FaultSource>>({
    {FaultSource::xid, "xid"},
    {FaultSource::recovery_action, "recovery-action"},
    {FaultSource::reading, "reading"},
    {FaultSource::initialization, "initialization"},
});
inline std::string_view to_string(FaultSource source) { return get_enum_name(kFaultSourceNames, source); }

// A driver report that blocks all work on the GPU, regardless of self-test results.
struct DriverFault {
  std::string detail;
  Action action = Action::none;
  FaultSource source = FaultSource::xid;
  double uptime = 0;  // of the latest evidence

  bool operator==(const DriverFault&) const = default;
};

// Valid for one boot: loading a history discards the state of an earlier boot.
struct DriverState {
  std::string boot;
  double reset_uptime = 0;  // evidence up to this time predates a reset or clear_quarantine()
  std::vector<DriverFault> faults;

  bool operator==(const DriverState&) const = default;

  // Replaces an older fault with the same `detail`.
  void add_fault(DriverFault fault);
};

struct UnfinishedJob {
  std::string program;
  int64_t time = 0;  // of its start
};

struct History {
  std::vector<TestRecord> tests;    // the most recent, oldest first
  std::vector<FaultRecord> faults;  // likewise
  std::optional<TestRecord> last_pass;
  std::optional<Quarantine> quarantine;
  DriverState driver;
  std::vector<UnfinishedJob> unfinished_jobs;  // killed or interrupted since the last test
};

History load_history(std::string_view uuid);  // empty for a GPU without a history

// A history, or the message of the exception that load_history() would throw.
using HistoryResult = std::expected<History, std::string>;
HistoryResult try_load_history(std::string_view uuid);

// Returns, by UUID, the histories that have a quarantine, a driver fault or an unfinished job, or are unreadable. There
// are nearly always none, and then the caller need not query NVML.
std::map<std::string, HistoryResult> list_flagged_gpus();

// A failure quarantines the GPU. A pass clears the quarantine if it is at the level that failed, or if `quick` had
// failed. Either verdict clears the unfinished jobs.
void record_test(std::string_view uuid, TestRecord test);

void record_fault(std::string_view uuid, FaultRecord fault);

// Calls `change` on the stored history, under its lock, and stores the result.
void update_history(std::string_view uuid, const std::function<void(History&)>& change);

// Clears the driver faults, and makes later assessments ignore the Xids logged so far.
void record_reset(std::string_view uuid);

// Clears both a failed test and the driver faults. Returns false if there was neither.
bool clear_quarantine(std::string_view uuid);

// Marks a GPU as in use by a job. Unless mark_finished() is called, the job counts as unfinished after this object is
// destroyed, the process dies or the machine crashes. Do not call mark_finished() for a job that was killed.
class ActiveJobMarker {
 public:
  ActiveJobMarker(std::string_view uuid, std::string_view program);
  void mark_finished();

 private:
  fs::path path_;
  Fd lock_;
};

}  // namespace cuwarden::gpu
