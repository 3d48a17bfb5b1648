// Reads a trace. Its writer may be running, stopped, or killed in the middle of a record.
#pragma once

#include <expected>
#include <filesystem>

#include "trace/snapshot.h"

namespace cuwarden::trace {

// Returns an error if `trace` is missing or truncated, or is not a trace of this build's version.
std::expected<Status, std::string> read_status(const std::filesystem::path& trace);

// For a trace whose status was readable. Throws std::runtime_error with the same errors.
Snapshot read_snapshot(const std::filesystem::path& trace);

}  // namespace cuwarden::trace
