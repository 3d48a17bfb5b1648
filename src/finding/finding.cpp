#include "finding/finding.h"

#include <algorithm>

namespace cuwarden::finding {

const Buffer* Finding::find_buffer() const {
  if (const auto* fault = find_details<FaultDetails>()) return fault->buffer ? &*fault->buffer : nullptr;
  if (const auto* freed = find_details<FreedBufferDetails>()) return &freed->buffer;
  if (const auto* mismatch = find_details<NondeterminismDetails>()) return &mismatch->buffer;
  return nullptr;
}

MemoryAccess Finding::get_access() const {
  if (const auto* fault = find_details<FaultDetails>()) return fault->access;
  if (const auto* mismatch = find_details<NondeterminismDetails>()) return {.address = mismatch->address};
  return {};
}

bool Finding::is_from_sanitizer() const {
  const auto* fault = find_details<FaultDetails>();
  return fault != nullptr && fault->detector == Detector::sanitizer;
}

std::string_view Finding::get_fault_fingerprint() const {
  const auto* fault = find_details<FaultDetails>();
  return fault != nullptr ? fault->fault_fingerprint : std::string_view();
}

bool Finding::is_gpu_fault() const {
  const auto* fault = find_details<FaultDetails>();
  return fault != nullptr && (fault->detector == Detector::hardware || !fault->fault_fingerprint.empty());
}

bool Finding::is_suppressible() const { return !is_gpu_fault() && std::ranges::contains(kSuppressibleKinds, kind); }

bool Finding::is_inferred(InferredField field) const { return std::ranges::contains(inferred, field); }

void Finding::mark_inferred(InferredField field) {
  if (!is_inferred(field)) inferred.push_back(field);
}

bool is_possible_cause(const Finding& read, const Finding& finding) {
  return read.kind == Kind::uninitialized_read && finding.kind != Kind::uninitialized_read &&
         (finding.is_from_sanitizer() || finding.is_gpu_fault()) && read.pid == finding.pid &&
         (!finding.elapsed_time || read.elapsed_time <= finding.elapsed_time);
}

void move_causes_first(std::vector<Finding>& findings) {
  for (auto read = findings.begin(); read != findings.end(); ++read) {
    const auto effect =
        std::find_if(findings.begin(), read, [&](const Finding& finding) { return is_possible_cause(*read, finding); });
    std::rotate(effect, read, read + 1);
  }
}

size_t get_failure_index(const std::vector<Finding>& findings) {
  const auto failure =
      std::ranges::find_if(findings, [](const Finding& finding) { return finding.kind != Kind::uninitialized_read; });
  return failure != findings.end() && failure->is_gpu_fault() ? failure - findings.begin() : 0;
}

bool Report::has_error() const {
  return std::ranges::any_of(findings, [](const Finding& finding) { return finding.severity == Severity::error; });
}

}  // namespace cuwarden::finding
