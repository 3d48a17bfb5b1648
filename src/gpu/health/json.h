// JSON field tables for the helper protocol, history files and `status --json`. Unknown values are omitted.
#pragma once

#include "base/json.h"
#include "gpu/device/json.h"
#include "gpu/health/health_report.h"
#include "gpu/health/history.h"

namespace cuwarden::gpu {

extern const FieldTable<TestRecord> kTestRecordFields;
extern const FieldTable<FaultRecord> kFaultRecordFields;
extern const FieldTable<UnfinishedJob> kUnfinishedJobFields;
extern const FieldTable<History> kHistoryFields;
extern const FieldTable<HealthReport> kHealthReportFields;

}  // namespace cuwarden::gpu
