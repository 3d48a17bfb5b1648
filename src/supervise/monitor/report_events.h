// Events for the Python adapters, which must not parse the messages on standard error. Each is one line of JSON,
// written after the text that it refers to: {"event":"report-complete","has_error":true}. docs/run.md describes them.
#pragma once

#include "base/enum_names.h"

namespace cuwarden::supervise {

enum class ReportEvent {
  pending,   // findings were printed, and the end of the report follows the GPU's self-test
  complete,  // all of the report was printed
  flushed,   // the response to SIGUSR1; `has_error` refers to the findings since the previous one
};

inline constexpr auto kReportEventNames = std::to_array<EnumName<ReportEvent>>({
    {ReportEvent::pending, "report-pending"},
    {ReportEvent::complete, "report-complete"},
    {ReportEvent::flushed, "flushed"},
});

// Does nothing if `fd` is negative. A write error is printed, not thrown.
void write_report_event(int fd, ReportEvent event, bool has_error);

}  // namespace cuwarden::supervise
