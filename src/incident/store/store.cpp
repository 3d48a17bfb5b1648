#include "incident/store/store.h"

#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <format>

#include "base/files.h"
#include "base/paths.h"
#include "base/procfs.h"
#include "base/secrets.h"
#include "dump/dump.h"
#include "incident/store/serialization.h"

namespace cuwarden::incident {
namespace {

constexpr size_t kMaxIncidentBytes = 9'500'000;  // so that it and a report.json fit in 10 MB
constexpr size_t kMaxStoredBytes = 200'000'000;
constexpr size_t kMaxStoredIncidents = 500;
constexpr size_t kMaxReadBytes = size_t{32} << 20;
constexpr size_t kMaxCoreBytes = size_t{256} << 20;
constexpr std::string_view kCoreSuffix = ".core.zst";

fs::path get_incidents_directory() { return get_state_directory() / "incidents"; }
fs::path get_latest_link_path() { return get_state_directory() / "latest-incident"; }
fs::path get_core_path(const fs::path& directory, const Process& process) {
  return directory / std::format("{}{}", process.pid, kCoreSuffix);
}

std::vector<fs::path> list_incidents_newest_first() {
  std::vector<fs::path> directories = list_directory(get_incidents_directory());
  std::ranges::reverse(directories);  // an incident's name begins with its time
  return directories;
}

void remove_oldest_incidents() {
  size_t bytes = kMaxIncidentBytes;
  size_t count = 1;
  std::error_code error;
  for (const fs::path& directory : list_incidents_newest_first()) {
    for (const fs::path& file : list_directory(directory)) {
      const size_t size = fs::file_size(file, error);
      if (!error) bytes += size;
    }
    if (bytes > kMaxStoredBytes || ++count > kMaxStoredIncidents) fs::remove_all(directory, error);
  }
}

std::string compress_dump(std::string_view bytes) {
  std::string compressed(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compress(compressed.data(), compressed.size(), bytes.data(), bytes.size(), 1);
  if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
  compressed.resize(size);
  return compressed;
}

std::string decompress_dump(std::string_view compressed) {
  const size_t size = ZSTD_getFrameContentSize(compressed.data(), compressed.size());
  std::string bytes(size <= kMaxCoreBytes ? size : 0, '\0');
  if (size > kMaxCoreBytes || ZSTD_decompress(bytes.data(), size, compressed.data(), compressed.size()) != size) {
    throw std::runtime_error("it is truncated or corrupted");
  }
  return bytes;
}

// The trace filter keeps nearly all incidents within the limit. For the others, drops the least relevant evidence.
std::string serialize_bounded_incident(const Incident& incident) {
  constexpr size_t kReservedDumpBytes = 2'000'000;
  std::string text = serialize_incident(incident);
  if (text.size() <= kMaxIncidentBytes - kReservedDumpBytes) return text;
  Incident reduced = incident;
  reduced.job.notes.emplace_back("Some of the evidence was omitted, to stay within the size limit of an incident.");
  for (Process& process : reduced.processes) {
    process.has_all_allocations &=
        std::erase_if(process.live, [](const trace::Allocation& it) { return it.allocated_time == 0; }) == 0;
  }
  while ((text = serialize_incident(reduced)).size() > kMaxIncidentBytes - kReservedDumpBytes &&
         reduced.processes.size() > 1) {
    reduced.processes.resize(reduced.processes.size() / 2);
  }
  return text;
}

void load_dump(Process& process, const fs::path& core_path) {
  if (!fs::exists(core_path)) {
    if (process.dump == trace::DumpState::written && process.dump_error.empty()) process.dump_error = "it was not kept";
    return;
  }
  try {
    process.core = decompress_dump(read_file(core_path, kMaxReadBytes));
    process.state = dump::read_dump(std::as_bytes(std::span(process.core)));
  } catch (const std::runtime_error& error) {
    process.dump_error = std::format("{} could not be read ({})", core_path.filename().string(), error.what());
  }
}

// A state directory that cannot be written must not fail an incident that was saved elsewhere.
void update_latest_link(const fs::path& directory) try {
  make_private_directories(get_state_directory());
  const fs::path temporary_link = std::format("{}.{}", get_latest_link_path().string(), getpid());
  fs::create_symlink(directory, temporary_link);
  fs::rename(temporary_link, get_latest_link_path());
} catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
}

bool contains_incident(const fs::path& directory) {
  std::error_code ignored;
  return fs::exists(directory / kIncidentFile, ignored);
}

// `directory` may be the user's, and contain unrelated dumps.
void remove_incident_dumps(const fs::path& directory) try {
  if (!contains_incident(directory)) return;
  const Incident previous = parse_incident(read_file(directory / kIncidentFile, kMaxReadBytes));
  for (const Process& process : previous.processes) {
    if (process.dump == trace::DumpState::written) fs::remove(get_core_path(directory, process));
  }
} catch (const std::runtime_error&) {
  return;  // the dumps of a corrupted incident cannot be identified
}

}  // namespace

fs::path create_incident_directory() {
  make_private_directories(get_incidents_directory());
  remove_oldest_incidents();
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 32> name{};
  std::strftime(name.data(), name.size(), "%Y%m%d-%H%M%S-XXXXXX", gmtime_r(&now, &utc));
  std::string directory = get_incidents_directory() / name.data();
  if (mkdtemp(directory.data()) == nullptr)
    throw_errno("cannot create a directory in " + get_incidents_directory().string());
  return directory;
}

void save_incident(Incident& incident, const fs::path& directory) {
  make_private_directories(directory);
  remove_incident_dumps(directory);
  incident.job.command = mask_secrets(incident.job.command);
  const std::string text = serialize_bounded_incident(incident);
  size_t bytes = text.size();
  for (const Process& process : incident.processes) {
    if (process.core.empty()) continue;
    const std::string compressed = compress_dump(process.core);
    if (bytes + compressed.size() > kMaxIncidentBytes) continue;
    bytes += compressed.size();
    replace_file(get_core_path(directory, process), compressed);
  }
  replace_file(directory / kIncidentFile, text);
  incident.directory = directory;
  update_latest_link(fs::absolute(directory));
}

Incident load_incident(const fs::path& directory) {
  const fs::path file = directory / kIncidentFile;
  if (!contains_incident(directory)) {
    throw std::runtime_error(std::format("{} is not an incident: it has no {}", directory.string(), kIncidentFile));
  }
  Incident incident = parse_incident(read_file(file, kMaxReadBytes), file.native());
  incident.directory = directory;
  // Earlier releases stored these unmasked.
  incident.job.command = mask_secrets(incident.job.command);
  for (auto& [path, source] : incident.sources) {
    for (auto& [number, line] : source.lines) line = mask_secrets(line, Syntax::source_code);
  }
  for (Process& process : incident.processes) load_dump(process, get_core_path(directory, process));
  return incident;
}

std::optional<fs::path> find_latest_incident() {
  if (contains_incident(get_latest_link_path())) return fs::read_symlink(get_latest_link_path());
  for (const fs::path& directory : list_incidents_newest_first()) {
    if (contains_incident(directory)) return directory;
  }
  return std::nullopt;
}

}  // namespace cuwarden::incident
