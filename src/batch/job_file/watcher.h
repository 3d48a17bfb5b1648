// Reads the jobs from a file, which is reloaded when it changes, or from a stream, which is read once.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "batch/job_file/parser.h"
#include "batch/job_file/shell.h"

namespace cuwarden::batch {

// True for standard input ("-"), a pipe, or a descriptor's path: input that a later command cannot open again.
bool is_stream(const std::string& file);

class JobFileWatcher {
 public:
  // `requested_shell` is the value of --shell, or empty.
  JobFileWatcher(const std::string& file, std::string requested_shell)
      : path_(file == "-" ? "" : file),
        name_(file == "-" ? "standard input" : file),
        requested_shell_(std::move(requested_shell)) {}

  const std::string& get_name() const { return name_; }

  // Omits a last command that may be incomplete. Throws std::invalid_argument, which names the file and line.
  std::vector<JobLine> read_jobs(EstablishedJobs established_jobs = {});

  // These describe the latest read_jobs().
  const Shell& get_shell() const { return shell_.value(); }
  std::optional<int> get_incomplete_line() const { return incomplete_line_; }
  std::optional<std::string> take_stream_text() { return std::exchange(stream_text_, std::nullopt); }

  // True if the file has changed since read_jobs().
  bool has_changed() const;

  // True if the file has been unchanged for one second, so an editor has finished saving it.
  bool is_stable();

 private:
  using FileStamp = std::pair<fs::file_time_type, uintmax_t>;
  FileStamp read_stamp() const;
  void update_shell(std::string_view text);
  bool may_be_incomplete(std::string_view text);

  fs::path path_;  // empty for standard input
  std::string name_;
  std::string requested_shell_;
  std::optional<Shell> shell_;
  std::optional<std::string> stream_text_;
  std::optional<int> incomplete_line_;
  std::optional<size_t> previous_size_;
  size_t previous_hash_ = 0;
  FileStamp last_read_stamp_;
  FileStamp last_seen_stamp_;
  std::chrono::steady_clock::time_point last_change_time_;
};

}  // namespace cuwarden::batch
