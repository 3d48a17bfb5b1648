#include "supervise/history/run_history.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <format>

#include "base/file_lock.h"
#include "base/hash.h"
#include "base/paths.h"
#include "base/secrets.h"

namespace cuwarden::supervise {
namespace {

constexpr off_t kHistoryRotationBytes = 1 << 20;
constexpr size_t kMaxHistoryFileBytes = 8 * kHistoryRotationBytes;
constexpr size_t kMaxCommandBytes = 2000;
constexpr const char* kHistoryFile = "runs.jsonl";
constexpr const char* kOldHistoryFile = "runs.old.jsonl";

const FieldTable<RunRecord> kRunFields{Omit::never,
                                       {{"command", &RunRecord::command},
                                        {"folder", &RunRecord::working_directory},
                                        {"key", &RunRecord::key},
                                        {"started", &RunRecord::start_time},
                                        {"seconds", &RunRecord::elapsed_seconds},
                                        {"facts", &RunRecord::versions, Omit::if_empty},
                                        {"last_kernel", &RunRecord::last_kernel, Omit::if_empty},
                                        {"boot", &RunRecord::boot_id, Omit::if_empty},
                                        {"pci", &RunRecord::gpu_addresses, Omit::if_empty}}};

// Throws FormatError or VersionError.
RunRecord read_run(const Json& json) {
  if (const int schema = get_member<int>(json, "schema"); schema > kHistorySchemaVersion) {
    throw VersionError(std::format("the history is in format {}, and this cuwarden reads format {}: upgrade it", schema,
                                   kHistorySchemaVersion));
  }
  auto run = from_json<RunRecord>(json, kRunFields);
  run.command = mask_secrets(run.command);
  run.outcome = read_outcome(json);
  return run;
}

// Three hex digits bound the number of files.
fs::path get_success_slot_path(const std::string& key) {
  return get_state_directory() / "succeeded" / key.substr(0, 3);
}

std::vector<RunRecord> read_runs(const fs::path& file) {
  return access(file.c_str(), F_OK) == 0 ? parse_runs(read_file(file, kMaxHistoryFileBytes)) : std::vector<RunRecord>();
}

std::optional<RunRecord> find_last_success(const RunRecord& run) {
  for (const std::string& key : {run.key, run.legacy_key}) {
    if (key.empty()) continue;
    for (RunRecord& success : read_runs(get_success_slot_path(key))) {
      if (success.key == key) return std::move(success);
    }
  }
  return std::nullopt;
}

}  // namespace

RunRecord create_run_record(const std::vector<std::string>& command) {
  std::error_code error;
  RunRecord run{.working_directory = fs::current_path(error), .start_time = time(nullptr)};
  // Mask before truncating or hashing: a fragment may not be recognized, and a short password's hash can be inverted.
  const std::vector<std::string> masked_command = mask_secrets(command);
  size_t byte_count = 0;
  for (const std::string& argument : masked_command) {
    if (byte_count < kMaxCommandBytes) run.command.push_back(argument.substr(0, kMaxCommandBytes - byte_count));
    byte_count += 1 + argument.size();
  }
  if (byte_count > kMaxCommandBytes + 1) run.command.emplace_back("...");
  const auto join_with_directory = [&](const std::vector<std::string>& arguments) {
    std::string key_text = run.working_directory;
    for (const std::string& argument : arguments) key_text.append(1, '\0').append(argument);
    return key_text;
  };
  run.key = std::format("{:016x}", compute_fnv1a(join_with_directory(masked_command)));
  run.legacy_key = std::format("{:016x}", std::hash<std::string>()(join_with_directory(command)));
  return run;
}

void add_first_finding(Outcome& outcome, const finding::Report& report) {
  constexpr size_t kMaxSummaryBytes = 1000;
  if (report.findings.empty()) return;
  const finding::Finding& finding = report.findings.front();
  outcome.kind = to_string(finding.kind);
  outcome.summary = finding.summary.substr(0, kMaxSummaryBytes);
  outcome.fingerprint = finding.fingerprint;
  outcome.incident_directory = report.incident_directory;
}

Json write_run(const RunRecord& run) {
  Json json = to_json(run, kRunFields);
  json.merge_members(write_outcome(run.outcome));
  return json;
}

std::string to_json_line(const RunRecord& run) {
  return write_run(run).add_member("schema", kHistorySchemaVersion).sort_keys().to_string();
}

std::vector<RunRecord> parse_runs(std::string_view lines) {
  std::vector<RunRecord> runs;
  while (!lines.empty()) {
    const std::string_view text = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(text.size() + 1, lines.size()));
    try {
      if (!text.empty()) runs.push_back(read_run(Json::parse_text(text)));
    } catch (const FormatError&) {
      continue;
    }
  }
  return runs;
}

void append_run_to_history(const RunRecord& run) {
  const fs::path state = get_state_directory();
  const fs::path path = state / kHistoryFile;
  if (access(state.c_str(), F_OK) != 0) make_private_directories(state);
  const Fd file = open_file(path, O_WRONLY | O_APPEND | O_CREAT);
  // The newline comes first, to separate this line from a truncated one.
  const std::string line = "\n" + to_json_line(run);
  write_all(file.get(), line, path);

  // Only one of several concurrent writers may rotate the file, or the new file would replace the old one.
  struct stat file_status{};
  if (lseek(file.get(), 0, SEEK_CUR) >= kHistoryRotationBytes && try_acquire_flock(file) &&
      stat(path.c_str(), &file_status) == 0 && file_status.st_size >= kHistoryRotationBytes) {
    fs::rename(path, state / kOldHistoryFile);
  }

  if (run.outcome.exit_reason != ExitReason::exited || run.outcome.status != 0 || run.versions.empty()) return;
  make_private_directories(get_success_slot_path(run.key).parent_path());
  replace_file(get_success_slot_path(run.key), line);
}

std::vector<RunRecord> load_runs() {
  std::vector<RunRecord> runs = read_runs(get_state_directory() / kOldHistoryFile);
  std::ranges::move(read_runs(get_state_directory() / kHistoryFile), std::back_inserter(runs));
  std::ranges::stable_sort(runs, {}, &RunRecord::start_time);
  return runs;
}

std::vector<std::string> list_changes_since_success(const RunRecord& run) {
  const std::optional<RunRecord> success = find_last_success(run);
  if (!success) return {};
  std::vector<std::string> changes;
  // A library that only one run lists may not have been loaded yet in the other.
  for (const auto& [name, current_version] : run.versions) {
    const auto previous_version = success->versions.find(name);
    if (previous_version == success->versions.end() || previous_version->second == current_version) continue;
    changes.push_back(std::format("{} {} to {}", name, previous_version->second, current_version));
  }
  return changes;
}

}  // namespace cuwarden::supervise
