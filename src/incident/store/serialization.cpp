#include "incident/store/serialization.h"

#include <format>

#include "incident/store/schema.h"

namespace cuwarden::incident {
namespace {

constexpr std::string_view kVersionKey = "cuwarden_incident";

// Throws FormatError unless every frame index in `stacks`, whose JSON key is `key`, is below `frame_count`.
void validate_frame_indices(std::string_view key, const std::map<uint32_t, HostStack>& stacks, size_t frame_count) {
  for (const auto& [id, stack] : stacks) {
    for (const auto& [list_key, indices] : {std::pair("native", &stack.native), std::pair("python", &stack.python)}) {
      for (const uint32_t index : *indices) {
        if (index < frame_count) continue;
        throw FormatError(std::format("{}.{}.{}", key, id, list_key),
                          std::format("index {} is out of range for {} frames", index, frame_count));
      }
    }
  }
}

// Returns nullopt if `json` is not an incident.
std::optional<Incident> read_incident(const Json& json) {
  if (json.find_member(kVersionKey) == nullptr) return std::nullopt;
  if (const int version = get_member<int>(json, kVersionKey); version > kFormatVersion) {
    throw VersionError(std::format("format {}", version));
  }
  auto incident = from_json<Incident>(json, kIncidentFields);
  for (const Process& process : incident.processes) {
    validate_frame_indices("host_stacks", process.host_stacks, incident.frames.size());
    validate_frame_indices("live_stacks", process.live_stacks, incident.frames.size());
  }
  return incident;
}

}  // namespace

std::string serialize_incident(const Incident& incident) {
  return to_json(incident, kIncidentFields).add_member(kVersionKey, kFormatVersion).sort_keys().to_string() + "\n";
}

Incident parse_incident(std::string_view text, std::string_view file_name) {
  std::optional<Incident> incident;
  try {
    incident = read_incident(Json::parse_text(text));
  } catch (const FormatError& error) {
    throw FormatError(std::format("{} is corrupted: {}", file_name, error.what()));
  } catch (const VersionError& error) {
    throw VersionError(std::format("{} has {}, which this cuwarden (format {}) cannot read: use a newer one", file_name,
                                   error.what(), kFormatVersion));
  }
  if (!incident) throw FormatError(std::format("{} is JSON, but not an incident", file_name));
  return std::move(*incident);
}

}  // namespace cuwarden::incident
