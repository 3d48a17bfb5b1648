// Captures a hang: first the host's state, then a dump of the running kernels, which destroys their context.
#pragma once

#include "incident/model/incident.h"
#include "supervise/monitor/traced_processes.h"

namespace cuwarden::supervise {

incident::Incident collect_hang_incident(const fs::path& session_directory, TracedProcesses& traces, incident::Job job);

}  // namespace cuwarden::supervise
