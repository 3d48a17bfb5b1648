// The keys of incident.json. An absent key reads as the member's default, so adding one needs no new version.
// Enumerators and diagnostic types are stored as numbers, which must never be changed or reused. A fixed-size array may
// grow: the elements that a file lacks read as their defaults.
#pragma once

#include "base/json.h"
#include "incident/model/incident.h"

namespace cuwarden::incident {

// Reading throws FormatError, or VersionError for a diagnostic type that only a newer release defines.
extern const FieldTable<Incident> kIncidentFields;

}  // namespace cuwarden::incident
