#include "batch/store/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <stdexcept>

#include "base/json.h"
#include "gpu/xid/kernel_log.h"

namespace cuwarden::batch {
namespace {

constexpr int kJournalVersion = 1;
constexpr std::string_view kSealRecord = R"({"sealed":true})";
constexpr off_t kJournalBytesPerJob = 512;

std::string_view take_journal_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

const FieldTable<Attempt> kAttemptFields{Omit::if_zero,
                                         {{"state", &Attempt::state, kJobStateNames, Omit::never},
                                          {"job", &Attempt::job_id},
                                          {"attempt", &Attempt::number},
                                          {"status", &Attempt::exit_status},
                                          {"started", &Attempt::start_time},
                                          {"seconds", &Attempt::duration_seconds},
                                          {"gpus", &Attempt::gpus},
                                          {"unconfirmed", &Attempt::unconfirmed_gpus},
                                          {"suspect", &Attempt::is_suspect},
                                          {"node", &Attempt::node},
                                          {"summary", &Attempt::summary},
                                          {"fingerprint", &Attempt::fingerprint},
                                          {"incident", &Attempt::incident_path},
                                          {"kind", &Attempt::finding_kind},
                                          {"trouble", &Attempt::host_error}}};

// Returns nullopt if `record` is not a valid attempt.
std::optional<Attempt> read_attempt(const Json& record) try {
  return record.is_object() ? std::optional(from_json<Attempt>(record, kAttemptFields)) : std::nullopt;
} catch (const FormatError&) {
  return std::nullopt;
}

}  // namespace

Journal::Journal(fs::path path) : path_(std::move(path)), file_(open_file(path_, O_WRONLY | O_CREAT | O_APPEND)) {
  const int job_count = path_.extension() == kSlurmJournalExtension ? 1 : kJobsPerJournal;
  fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, job_count * kJournalBytesPerJob);
  // The first newline terminates a record torn by a power failure.
  write_all(
      file_.get(),
      "\n" + Json().add_member("boot", gpu::read_boot_id()).add_member("version", kJournalVersion).to_string() + "\n",
      path_);
}

void Journal::append_attempt(const Attempt& attempt) { write_all(file_.get(), serialize_attempt(attempt), path_); }

void Journal::seal_records(const ResultSyncer& syncer) {
  if (const auto synced = syncer.sync_results(); !synced) {
    write_all(file_.get(), Json().add_member("sync_error", synced.error()).to_string() + '\n', path_);
  }
  write_all(file_.get(), std::format("{}\n", kSealRecord), path_);
  if (fsync(file_.get()) != 0) throw_errno("cannot write " + path_.string());
}

std::vector<Attempt> read_journal(const fs::path& path) {
  std::string bytes;
  try {
    bytes = read_file(path);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
  }
  std::vector<Attempt> attempts;
  std::vector<Attempt> unsealed_attempts;
  bool is_current_boot = false;
  for (std::string_view text = bytes; !text.empty();) {
    const std::string_view line = take_journal_line(text);
    const Json record = Json::try_parse_text(line);
    if (line == kSealRecord) {
      attempts.insert(attempts.end(), unsealed_attempts.begin(), unsealed_attempts.end());
      unsealed_attempts.clear();
    } else if (const Json* error = record.find_member("sync_error"); error != nullptr && error->is_string()) {
      for (Attempt& attempt : is_current_boot ? attempts : unsealed_attempts)
        fail_unsynced_attempt(attempt, error->get_string());
    } else if (const Json* boot = record.find_member("boot");
               boot != nullptr && record.find_member("version") != nullptr) {
      if (get_member<int>(record, "version") > kJournalVersion) {
        throw VersionError(std::format("{} was written by a newer cuwarden; use that one", path.string()));
      }
      is_current_boot = boot->is_string() && boot->get_string() == gpu::read_boot_id();
      unsealed_attempts.clear();
    } else if (std::optional<Attempt> attempt = read_attempt(record)) {
      (is_current_boot || attempt->state == JobState::running ? attempts : unsealed_attempts)
          .push_back(std::move(*attempt));
    }
  }
  return attempts;
}

std::string serialize_attempt(const Attempt& attempt) {
  return to_json(attempt, kAttemptFields).sort_keys().to_string() + '\n';
}

std::optional<Attempt> parse_attempt(std::string_view line) { return read_attempt(Json::try_parse_text(line)); }

std::string serialize_assignment(const JobAssignment& assignment) {
  std::string command = assignment.command;
  std::ranges::replace(command, '\n', '\r');
  return serialize_attempt(assignment.attempt) + command + '\n';
}

std::vector<JobAssignment> parse_assignments(std::string_view text) {
  std::vector<JobAssignment> assignments;
  while (!text.empty()) {
    std::optional<Attempt> attempt = parse_attempt(take_journal_line(text));
    if (!attempt || !text.contains('\n')) throw std::runtime_error("a list of job assignments is corrupted");
    assignments.push_back({std::move(*attempt), std::string(take_journal_line(text))});
    std::ranges::replace(assignments.back().command, '\r', '\n');
  }
  return assignments;
}

}  // namespace cuwarden::batch
