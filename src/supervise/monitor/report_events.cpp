#include "supervise/monitor/report_events.h"

#include "base/files.h"
#include "base/json.h"
#include "supervise/process/log.h"

namespace cuwarden::supervise {

void write_report_event(int fd, ReportEvent event, bool has_error) {
  if (fd < 0) return;
  Json json;
  json.add_member("event", get_enum_name(kReportEventNames, event)).add_member("has_error", has_error);
  run_best_effort("cannot write a report event", [&] { write_all(fd, json.to_string() + "\n", "--event-fd"); });
}

}  // namespace cuwarden::supervise
