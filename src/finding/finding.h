// The model that text, JSON and HTML are rendered from. An unknown value is empty, and a deduced one is listed in
// `inferred`. Strings contain untrusted text without escaping: each renderer escapes them.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "finding/kind.h"
#include "finding/kind_details.h"
#include "trace/records.h"

namespace cuwarden::finding {

// A process that failed or hung after, or in the same way as, the process of the finding.
struct RelatedProcess {
  int pid = 0;
  std::optional<int> rank;
  std::string status_text;
};

// The fields that can be deduced. Each name is the field's JSON key.
enum class InferredField {
  kind,
  kernel,
  line,
  source,
  code_offset,
  library,
  thread,
  address,
  buffer,
  cause,
  launched_at,
  memory_consumers,
  xid
};

inline constexpr auto kInferredFieldNames = std::to_array<EnumName<InferredField>>({
    {InferredField::kind, "kind"},
    {InferredField::kernel, "kernel"},
    {InferredField::line, "line"},
    {InferredField::source, "source"},
    {InferredField::code_offset, "code_offset"},
    {InferredField::library, "library"},
    {InferredField::thread, "thread"},
    {InferredField::address, "address"},
    {InferredField::buffer, "buffer"},
    {InferredField::cause, "cause"},
    {InferredField::launched_at, "launched_at"},
    {InferredField::memory_consumers, "holders"},
    {InferredField::xid, "xid"},
});

struct Finding {
  Kind kind = Kind::illegal_address;
  Severity severity = Severity::error;
  std::string summary;  // "out-of-bounds write in kernel blur"
  std::string fingerprint;
  std::vector<std::string> details;  // sentences: what happened
  std::vector<std::string> advice;   // sentences: remediation
  std::vector<InferredField> inferred;

  std::optional<int> pid;
  std::optional<int> rank;
  std::optional<Gpu> gpu;
  std::optional<std::chrono::nanoseconds> elapsed_time;  // since the job began
  std::optional<int> error;                              // a CUresult

  std::string kernel;                                       // without namespaces or parameters
  std::string signature;                                    // demangled
  std::optional<Frame> location;                            // the innermost frame in the user's code that has a line
  Frames device_stack;                                      // every frame, CUDA's headers included
  std::vector<std::pair<int, std::string>> source_listing;  // numbered source lines around `location`
  std::optional<uint64_t> code_offset;                      // in the kernel, where there is no line
  std::string library;                                      // that launched the kernel, where there is no line

  std::optional<Launch> launch;
  std::vector<Launch> in_flight;  // the candidates, if the kernel is unknown
  Frames called_at;               // the stack of a driver call other than a launch
  std::vector<RelatedProcess> related_processes;

  KindDetails kind_details;

  // Returns null if `kind_details` has another type.
  template <class Details>
  const Details* find_details() const {
    return std::get_if<Details>(&kind_details);
  }

  // Throws std::bad_variant_access if `kind_details` has another type.
  template <class Details>
  Details& get_details() {
    return std::get<Details>(kind_details);
  }
  template <class Details>
  const Details& get_details() const {
    return std::get<Details>(kind_details);
  }

  // The buffer and the access that the finding is about, from whichever details have them; else null and empty.
  const Buffer* find_buffer() const;
  MemoryAccess get_access() const;

  bool is_from_sanitizer() const;
  std::string_view get_fault_fingerprint() const;  // empty unless an access that the sanitizer detected also faulted
  bool is_gpu_fault() const;                       // the hardware raised it, even if the sanitizer detected it first
  // False for a GPU fault, a hang or a hardware problem, after which the program cannot continue correctly.
  bool is_suppressible() const;

  bool is_inferred(InferredField field) const;
  void mark_inferred(InferredField field);
};

// Returns whether `read` is an uninitialized read, and `finding` is another kind of invalid access or a GPU fault in
// the same process, and in the same launch or later.
bool is_possible_cause(const Finding& read, const Finding& finding);

// Moves each uninitialized read before the first finding that it may have caused.
void move_causes_first(std::vector<Finding>& findings);

// Returns the index of the GPU fault that only uninitialized reads precede, or else 0.
size_t get_failure_index(const std::vector<Finding>& findings);

// One of the last operations before the first finding.
struct TimelineEvent {
  enum class State { finished, in_flight, rejected, faulting };
  std::string label;
  uint32_t stream = 0;
  std::chrono::nanoseconds time_before_finding{};  // how long before the finding it was queued
  State state = State::finished;
};

struct GpuHealth {
  Gpu gpu;
  std::string self_test;  // "pass", "fail" or "untested"; empty if no test was requested
  std::vector<std::pair<std::string, std::string>> readings;  // "temperature", "41 C"
};

// The launch counts of --verify-kernels.
struct VerificationSummary {
  uint64_t checked_count = 0;
  uint64_t mismatch_count = 0;
  std::vector<std::pair<std::string, uint64_t>> skipped_counts;  // by reason: "prints", "no-room"...
};

struct UncheckedKernel {
  std::string kernel;
  std::string signature;
  std::string reason;
};

// The coverage of --sanitize.
struct SanitizerSummary {
  std::vector<std::string> checks;  // "memory", "uninit"
  uint64_t checked_launches = 0;
  std::vector<std::pair<std::string, uint64_t>> unchecked_launches;  // by reason: "over-budget", "no-code"...
  uint64_t bulk_copy_launches = 0;
  uint64_t pooled_launches = 0;
  uint64_t filled_buffers = 0;
  uint64_t unfilled_buffers = 0;
  uint64_t device_heap_processes = 0;
  uint64_t instrumented_kernels = 0;
  std::chrono::nanoseconds instrumentation_time{};
  std::vector<UncheckedKernel> unchecked_kernels;
};

struct Report {
  std::vector<Finding> findings;         // root cause first
  std::optional<RecoveryAction> action;  // the most severe that an Xid requires; always set for a kernel log
  std::vector<std::string> notes;        // sentences about GPU health, history and missing evidence
  std::string next_command;              // one shell command

  std::vector<std::string> command;
  std::optional<int> exit_code;
  std::optional<int> signal;
  size_t process_count = 0;  // that used CUDA
  std::string incident_directory;
  std::vector<TimelineEvent> timeline;
  std::vector<GpuHealth> health;
  std::optional<trace::GuardCounts> guard;
  std::optional<VerificationSummary> verification;
  std::optional<SanitizerSummary> sanitizer;
  std::set<std::string> suppressed_fingerprints;

  bool has_error() const;
};

}  // namespace cuwarden::finding
