// Serializes and validates incident.json. schema.cpp defines the keys.
#pragma once

#include "incident/model/incident.h"

namespace cuwarden::incident {

inline constexpr int kFormatVersion = 1;

// Excludes the dumps, which are separate files.
std::string serialize_incident(const Incident& incident);

// Throws FormatError or VersionError, whose message begins with `file_name`.
Incident parse_incident(std::string_view text, std::string_view file_name = "the incident");

}  // namespace cuwarden::incident
