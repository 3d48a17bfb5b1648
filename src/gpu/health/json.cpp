#include "gpu/health/json.h"

namespace cuwarden::gpu {
namespace {

constexpr Omit kOmit = Omit::if_empty_string;

const FieldTable<Quarantine> kQuarantineFields{
    kOmit, {{"test", &Quarantine::test, kTestRecordFields}, {"outlived_reboot", &Quarantine::failed_after_reboot}}};

const FieldTable<DriverFault> kDriverFaultFields{kOmit,
                                                 {{"detail", &DriverFault::detail},
                                                  {"action", &DriverFault::action, kRecoveryActionNames},
                                                  {"source", &DriverFault::source, kFaultSourceNames},
                                                  {"uptime", &DriverFault::uptime}}};

const FieldTable<DriverState> kDriverStateFields{kOmit,
                                                 {{"boot", &DriverState::boot},
                                                  {"reset_uptime", &DriverState::reset_uptime},
                                                  {"faults", &DriverState::faults, kDriverFaultFields}}};

const FieldTable<HealthAssessment> kHealthAssessmentFields{
    kOmit,
    {{"health", &HealthAssessment::health, kHealthNames},
     {"needed", &HealthAssessment::required_action, kRecoveryActionNames},
     {"faults", &HealthAssessment::faults},
     {"warnings", &HealthAssessment::warnings},
     {"driver", &HealthAssessment::driver, kDriverStateFields},
     {"unknown_request", &HealthAssessment::unknown_action_message}}};

}  // namespace

const FieldTable<TestRecord> kTestRecordFields{kOmit,
                                               {{"level", &TestRecord::level},
                                                {"verdict", &TestRecord::verdict, kVerdictNames},
                                                {"detail", &TestRecord::detail},
                                                {"time", &TestRecord::time},
                                                {"boot", &TestRecord::boot},
                                                {"uptime", &TestRecord::uptime}}};

const FieldTable<FaultRecord> kFaultRecordFields{kOmit,
                                                 {{"program", &FaultRecord::program},
                                                  {"fingerprint", &FaultRecord::fingerprint},
                                                  {"kind", &FaultRecord::kind},
                                                  {"time", &FaultRecord::time}}};

const FieldTable<UnfinishedJob> kUnfinishedJobFields{
    kOmit, {{"program", &UnfinishedJob::program}, {"time", &UnfinishedJob::time}}};

const FieldTable<History> kHistoryFields{kOmit,
                                         {{"tests", &History::tests, kTestRecordFields},
                                          {"faults", &History::faults, kFaultRecordFields},
                                          {"last_pass", &History::last_pass, kTestRecordFields},
                                          {"quarantine", &History::quarantine, kQuarantineFields},
                                          {"driver", &History::driver, kDriverStateFields}}};

const FieldTable<HealthReport> kHealthReportFields{
    kOmit,
    {{"inventory", &HealthReport::inventory, kInventoryFields},
     {"conditions", &HealthReport::assessments, kHealthAssessmentFields}}};

}  // namespace cuwarden::gpu
