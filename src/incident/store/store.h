// Incidents on disk. Failures throw std::runtime_error, whose message names the path and the cause.
#pragma once

#include "incident/model/incident.h"

namespace cuwarden::incident {

inline constexpr const char* kIncidentFile = "incident.json";

// Creates an empty directory under the state directory, and removes the oldest incidents beyond the size limit.
std::filesystem::path create_incident_directory();

// Creates `directory` if necessary, replaces any incident in it, and sets Incident::directory. Other files are
// preserved. The incident becomes the latest, wherever `directory` is.
void save_incident(Incident& incident, const std::filesystem::path& directory);

Incident load_incident(const std::filesystem::path& directory);

std::optional<std::filesystem::path> find_latest_incident();

}  // namespace cuwarden::incident
