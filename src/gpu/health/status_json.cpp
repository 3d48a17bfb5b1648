#include "gpu/health/json.h"
#include "gpu/health/system_status.h"

namespace cuwarden::gpu {
namespace {

constexpr int kStatusSchemaVersion = 1;

const OutputTable<NamedProcess> kNamedProcessFields{Omit::if_null,
                                                    {{"pid", &NamedProcess::pid}, {"name", &NamedProcess::name}}};

const OutputTable<XidMeaning> kXidMeaningFields{Omit::if_null,
                                                {{"meaning", &XidMeaning::text},
                                                 {"culprit", &XidMeaning::cause, kXidCauseNames},
                                                 {"action", &XidMeaning::action, kRecoveryActionNames}}};

const OutputTable<XidEvent> kXidEventFields{Omit::if_empty,
                                            {{"xid", &XidEvent::code},
                                             {&XidEvent::meaning, kXidMeaningFields},
                                             {"count", &XidEvent::count},
                                             {"uptime", &XidEvent::uptime},
                                             {"message", &XidEvent::message},
                                             {"processes", &XidEvent::processes, kNamedProcessFields}}};

const OutputTable<HealthAssessment> kAssessmentOutputFields{
    Omit::if_null,
    {{"health", &HealthAssessment::health, kHealthNames},
     {"action", &HealthAssessment::required_action, kRecoveryActionNames},
     {"faults", &HealthAssessment::faults},
     {"warnings", &HealthAssessment::warnings}}};

const OutputTable<GpuStatus> kGpuStatusFields{Omit::if_null,
                                              {{"cuda_index", &GpuStatus::cuda_index},
                                               {"watchdog", &GpuStatus::watchdog},
                                               {&GpuStatus::assessment, kAssessmentOutputFields}}};

const OutputTable<InitFailure> kInitFailureFields{Omit::if_null,
                                                  {{"kind", &InitFailure::kind, kInitFailureNames},
                                                   {"cause", &InitFailure::cause},
                                                   {"cure", &InitFailure::remediation}}};

Json write_gpu_status(const GpuStatus& status, bool is_log_readable) {
  const History& history = status.history;
  Json json = to_json(status.gpu, kGpuFields);
  json.merge_members(to_json(status, kGpuStatusFields));
  json.add_member("quarantined", history.quarantine || !status.assessment.driver.faults.empty());
  if (!history.tests.empty()) json.add_member("last_test", to_json(history.tests.back(), kTestRecordFields));
  json.add_member("crashes", to_json(history.faults, kFaultRecordFields));
  json.add_member("unfinished", to_json(history.unfinished_jobs, kUnfinishedJobFields));
  json.add_member("xids", to_json(status.xids, kXidEventFields), is_log_readable ? Omit::if_null : Omit::if_empty);
  return json;
}

}  // namespace

std::string format_status_json(const SystemStatus& system_status) {
  Json gpus = Json::make_array();
  for (const GpuStatus& status : system_status.gpus)
    gpus.append_element(write_gpu_status(status, system_status.is_log_readable));
  Json json;
  json.add_member("schema", kStatusSchemaVersion).add_member("health", to_string(system_status.get_health()));
  json.add_member("driver_version", system_status.driver_version, Omit::if_empty);
  json.add_member("nvml_error", system_status.nvml_error, Omit::if_empty);
  json.add_member("obstacle", to_json(system_status.init_failure, kInitFailureFields))
      .add_member("gpus", std::move(gpus));
  return json.to_string(2) + "\n";
}

}  // namespace cuwarden::gpu
