#include "batch/store/store.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <span>
#include <stdexcept>
#include <tuple>

#include "base/errors.h"
#include "batch/job_file/gpu_request.h"
#include "batch/store/table.h"

namespace cuwarden::batch {
namespace {

constexpr int kStoreVersion = 2;
constexpr int kStoreApplicationId = 0x43557762;  // "CUwb"

constexpr const char* kStoreSchema = R"(
  CREATE TABLE jobs(id INTEGER PRIMARY KEY, line INTEGER, gpu_count INTEGER, gpus_named TEXT);
  CREATE TABLE commands(job INTEGER PRIMARY KEY, command TEXT);
  CREATE TABLE runs(job INTEGER PRIMARY KEY, attempt INTEGER, state TEXT, status INTEGER, started REAL, seconds REAL,
                    gpus TEXT, unconfirmed TEXT, suspect INTEGER, moves INTEGER, node TEXT, summary TEXT,
                    fingerprint TEXT, incident TEXT, kind TEXT);
  CREATE TABLE setup(source TEXT, resume TEXT, slots INTEGER);
  CREATE TABLE gpus(id TEXT, label TEXT, condition TEXT, detail TEXT);
)";

constexpr Table kAttemptTable("runs", Column{"job", &Attempt::job_id}, Column{"attempt", &Attempt::number},
                              Column{"state", &Attempt::state}, Column{"status", &Attempt::exit_status},
                              Column{"started", &Attempt::start_time}, Column{"seconds", &Attempt::duration_seconds},
                              Column{"gpus", &Attempt::gpus}, Column{"unconfirmed", &Attempt::unconfirmed_gpus},
                              Column{"suspect", &Attempt::is_suspect}, Column{"moves", &Attempt::requeue_count},
                              Column{"node", &Attempt::node}, Column{"summary", &Attempt::summary},
                              Column{"fingerprint", &Attempt::fingerprint}, Column{"incident", &Attempt::incident_path},
                              Column{"kind", &Attempt::finding_kind});
constexpr Table kConfigTable("setup", Column{"source", &RunnerConfig::job_file},
                             Column{"resume", &RunnerConfig::resume_command},
                             Column{"slots", &RunnerConfig::slot_count});
constexpr Table kGpuTable("gpus", Column{"id", &GpuStatus::id}, Column{"label", &GpuStatus::label},
                          Column{"condition", &GpuStatus::state}, Column{"detail", &GpuStatus::detail});

void check_store_integrity(Database& database) {
  Statement check(database, "PRAGMA quick_check(1)");
  if (check.execute_step() && check.get_text(0) != "ok")
    database.throw_corruption_error(check.get_text(0).substr(check.get_text(0).rfind('\n') + 1));
}

Database open_store(const fs::path& path, Store::Access access) {
  const bool is_writable = access != Store::Access::read;
  Database database(path, is_writable);
  if (is_writable && database.query_integer("SELECT count(*) FROM sqlite_schema") == 0) {
    database.run_transaction([&] {
      database.execute_sql(std::format("{} PRAGMA application_id={}; PRAGMA user_version={}", kStoreSchema,
                                       kStoreApplicationId, kStoreVersion));
    });
  }
  if (database.query_integer("PRAGMA application_id") != kStoreApplicationId)
    database.throw_corruption_error("it is not a batch store");
  if (const int64_t version = database.query_integer("PRAGMA user_version"); version > kStoreVersion) {
    throw VersionError(std::format("{} has format {}, and this cuwarden reads up to {}; use a newer cuwarden",
                                   path.string(), version, kStoreVersion));
  }
  if (is_writable) {
    check_store_integrity(database);
    database.execute_sql(access == Store::Access::write ? "PRAGMA journal_mode=WAL" : "PRAGMA journal_mode=TRUNCATE");
    database.execute_sql("PRAGMA synchronous=FULL");
  }
  return database;
}

// Returns the job ID of each line, or 0 for a new line.
std::vector<JobId> match_lines_to_jobs(const std::vector<JobLine>& lines, const JobTable& job_table,
                                       Database& database) {
  using Key = std::tuple<std::string_view, const GpuRequest&>;
  const auto get_key = [&](size_t index) { return Key(lines[index].command, lines[index].request); };
  std::vector<size_t> sorted_indexes(lines.size());
  std::iota(sorted_indexes.begin(), sorted_indexes.end(), 0);
  std::ranges::stable_sort(sorted_indexes, {}, get_key);

  std::vector<JobId> ids(lines.size());
  std::vector<uint32_t> copies_matched(lines.size() + 1);  // at the first of each group of equal lines
  for (Statement row(database, "SELECT job, command FROM commands ORDER BY job"); row.execute_step();) {
    const auto id = static_cast<JobId>(row.get_integer(0));
    if (!job_table.has_job(id)) database.throw_corruption_error("a command has no job");
    const Key stored_key(row.get_text(1), job_table.get_job(id).request);
    const size_t first = std::ranges::lower_bound(sorted_indexes, stored_key, {}, get_key) - sorted_indexes.begin();
    const size_t next = first + copies_matched[first];
    if (next == sorted_indexes.size() || get_key(sorted_indexes[next]) != stored_key) continue;
    ids[sorted_indexes[next]] = id;
    ++copies_matched[first];
  }
  return ids;
}

void update_job(Database& database, JobId id, const GpuRequest& request, const std::string& command) {
  Statement(database, "UPDATE jobs SET gpu_count = ?, gpus_named = ? WHERE id = ?")
      .bind_parameters(request.count, request.named_gpus, id)
      .execute_step();
  Statement(database, "UPDATE commands SET command = ? WHERE job = ?").bind_parameters(command, id).execute_step();
}

// Version 1 recognized fewer forms of request, and left the others in the command.
void extract_stored_requests(Database& database) {
  std::map<JobId, RequestAndCommand> changes;
  for (Statement row(database, "SELECT job, command FROM commands"); row.execute_step();) try {
      RequestAndCommand parsed = extract_gpu_request(row.get_text(1), scan_shell_syntax(row.get_text(1)));
      if (parsed.request) changes.emplace(row.get_integer(0), std::move(parsed));
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): no accepted line can match this job
    }
  for (const auto& [id, parsed] : changes)
    update_job(database, id, parsed.request.value_or(GpuRequest()), parsed.command);
}

// Version 1 appended the next line to a comment that ends in `\`, which did not change what ran.
void truncate_continued_comments(Database& database, const std::vector<JobLine>& lines) {
  for (const JobLine& line : lines) {
    const std::string_view text = strip_setup_lines(line.command);
    if (!text.ends_with('\\') || !scan_shell_syntax(text).ends_in_comment) continue;
    Statement(database,
              "UPDATE commands SET command = ?1 WHERE job = "
              "(SELECT min(job) FROM commands WHERE instr(command, ?2) = 1 AND command != ?1)")
        .bind_parameters(text, text.substr(0, text.size() - 1))
        .execute_step();
  }
}

}  // namespace

Store::Store(const fs::path& path, Access access)
    : database_(open_store(path, access)), command_query_(database_, "SELECT command FROM commands WHERE job = ?") {}

void Store::upgrade_jobs(const std::vector<JobLine>& lines) {
  if (get_version() == kStoreVersion) return;
  database_.run_transaction([&] {
    extract_stored_requests(database_);
    truncate_continued_comments(database_, lines);
  });
  std::vector<JobLine> own_lines;
  own_lines.reserve(lines.size());
  for (const JobLine& line : lines) {
    own_lines.push_back({line.line_number, line.inherits_request ? GpuRequest() : line.request,
                         std::string(strip_setup_lines(line.command))});
  }
  const std::vector<JobId> ids = match_lines_to_jobs(own_lines, JobTable(read_jobs()), database_);
  database_.run_transaction([&] {
    for (size_t index = 0; index < lines.size(); ++index) {
      const JobLine& line = lines[index];
      if (ids[index] != 0 && line != own_lines[index]) update_job(database_, ids[index], line.request, line.command);
    }
    database_.execute_sql(std::format("PRAGMA user_version={}", kStoreVersion));
  });
}

std::vector<Job> Store::read_jobs() {
  std::vector<Job> jobs;
  database_.run_transaction([&] {
    jobs.reserve(std::clamp<int64_t>(database_.query_integer("SELECT max(id) FROM jobs"), 0, kMaxJobs));
    for (Statement row(database_, "SELECT id, line, gpu_count, gpus_named FROM jobs ORDER BY id");
         row.execute_step();) {
      const JobId id = jobs.size() + 1;
      if (row.get_integer(0) != id || row.get_integer(2) < 1)
        database_.throw_corruption_error(std::format("job {} is missing", id));
      jobs.push_back(
          {.line_number = static_cast<int>(row.get_integer(1)),
           .request = {.count = static_cast<int>(row.get_integer(2)), .named_gpus = std::string(row.get_text(3))},
           .attempt = {.job_id = id}});
    }
    kAttemptTable.read_rows(database_, [&](Attempt attempt) {
      const JobId id = attempt.job_id;
      if (id < 1 || id > jobs.size()) {
        database_.throw_corruption_error(std::format("runs.job: {} is out of range for {} jobs", id, jobs.size()));
      }
      jobs[id - 1].attempt = std::move(attempt);
    });
  });
  return jobs;
}

std::string Store::read_command(JobId id) {
  if (!command_query_.bind_parameters(id).execute_step())
    database_.throw_corruption_error(std::format("job {} has no command", id));
  std::string command(command_query_.get_text(0));
  command_query_.reset_cursor();
  return command;
}

RunnerConfig Store::read_config() {
  RunnerConfig config;
  kConfigTable.read_rows(database_, [&](RunnerConfig stored) { config = std::move(stored); });
  kGpuTable.read_rows(database_, [&](GpuStatus gpu) { config.gpus.push_back(std::move(gpu)); });
  return config;
}

EstablishedJobs Store::read_established_jobs() {
  if (get_version() < kStoreVersion) return {};  // version 1 took every setup line for a job
  EstablishedJobs own_lines;
  Statement row(database_, "SELECT line, command FROM jobs JOIN commands ON job = id ORDER BY id");
  while (row.execute_step() && is_ambiguous_job(row.get_text(1))) {
    if (row.get_integer(0) != 0) own_lines.emplace(strip_setup_lines(row.get_text(1)));
  }
  return own_lines;
}

size_t Store::merge_lines(const std::vector<JobLine>& lines, JobTable& job_table) {
  const std::vector<JobId> ids = match_lines_to_jobs(lines, job_table, database_);
  const size_t known_count = job_table.get_jobs().size();
  std::vector<int> line_numbers(known_count + 1);
  for (size_t i = 0; i < lines.size(); ++i) line_numbers[ids[i]] = lines[i].line_number;

  database_.run_transaction([&] {
    Statement update_line(database_, "UPDATE jobs SET line = ? WHERE id = ?");
    for (JobId id = 1; id <= known_count; ++id) {
      if (job_table.get_job(id).line_number == line_numbers[id]) continue;
      update_line.bind_parameters(line_numbers[id], id).execute_step();
      job_table.set_line_number(id, line_numbers[id]);
    }
    Statement insert_job(database_, "INSERT INTO jobs(id, line, gpu_count, gpus_named) VALUES (?, ?, ?, ?)");
    Statement insert_command(database_, "INSERT INTO commands(job, command) VALUES (?, ?)");
    for (size_t i = 0; i < lines.size(); ++i) {
      if (ids[i] != 0) continue;
      const JobLine& line = lines[i];
      const JobId id = job_table.add_job(line.request, line.line_number);
      insert_job.bind_parameters(id, line.line_number, line.request.count, line.request.named_gpus).execute_step();
      insert_command.bind_parameters(id, line.command).execute_step();
    }
  });
  return job_table.get_jobs().size() - known_count;
}

void Store::save_changes(const std::vector<Attempt>& attempts, const RunnerConfig& config) {
  database_.run_transaction([&] {
    kAttemptTable.write_rows(database_, attempts);
    database_.execute_sql("DELETE FROM setup; DELETE FROM gpus");
    kConfigTable.write_rows(database_, std::span(&config, 1));
    kGpuTable.write_rows(database_, config.gpus);
  });
}

}  // namespace cuwarden::batch
