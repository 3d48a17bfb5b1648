// Builds an incident in memory from a session directory. Typical use:
//
//   if (!incident::should_collect_incident(session_directory, job)) return;
//   incident::Incident incident = incident::collect_incident(session_directory, job);
//   incident.machine = ...;  // `job` and `machine` may be changed at any time
//   incident::save_incident(incident, incident::create_incident_directory());
#pragma once

#include "incident/model/incident.h"

namespace cuwarden::incident {

// Returns false for a job that succeeded without an anomaly. Reads only the traces' headers.
bool should_collect_incident(const std::filesystem::path& session_directory, const Job& job);

// Reads every trace and complete dump. A corrupted one adds a note, and a missing directory gives no processes.
Incident collect_incident(const std::filesystem::path& session_directory, Job job);

// Builds an incident from a standalone driver dump. Throws std::runtime_error if it is unreadable.
Incident collect_dump(const std::filesystem::path& core_path);

}  // namespace cuwarden::incident
