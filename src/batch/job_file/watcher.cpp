#include "batch/job_file/watcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <format>
#include <set>
#include <stdexcept>

#include "base/procfs.h"
#include "base/text.h"

namespace cuwarden::batch {
namespace {

// /dev/stdin cannot be opened if it is a socket, as under ssh, or another user's pipe.
std::string read_standard_input() {
  std::string text;
  std::array<char, 1 << 16> chunk;
  while (std::feof(stdin) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), stdin));
    if (std::ferror(stdin) != 0) throw_errno("cannot read standard input");
    if (text.size() > kMaxJobFileBytes)
      throw std::invalid_argument("it is over the limit of " + format_bytes(kMaxJobFileBytes));
  }
  return text;
}

// Ignores this process's ancestors, which may have written the file and kept it open.
bool is_open_for_writing(const fs::path& path) {
  std::set<pid_t> ancestors;
  for (auto process = read_process(getpid()); process; process = read_process(process->parent_pid)) {
    ancestors.insert(process->pid);
  }
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  // The mode of a link in /proc/PID/fd shows how the file was opened.
  const auto is_writer = [&](const fs::path& link) {
    return fs::read_symlink(link, error) == target &&
           (fs::symlink_status(link, error).permissions() & fs::perms::owner_write) != fs::perms::none;
  };
  return std::ranges::any_of(list_all_processes(), [&](const ProcessStat& process) {
    return !ancestors.contains(process.pid) &&
           std::ranges::any_of(list_directory(std::format("/proc/{}/fd", process.pid)), is_writer);
  });
}

}  // namespace

bool is_stream(const std::string& file) {
  return file == "-" || file == "/dev/stdin" || file.starts_with("/dev/fd/") || !fs::is_regular_file(file);
}

JobFileWatcher::FileStamp JobFileWatcher::read_stamp() const {
  std::error_code error;
  const FileStamp current_stamp(fs::last_write_time(path_, error), fs::file_size(path_, error));
  return error ? last_read_stamp_ : current_stamp;  // a stream, or a file that an editor is replacing
}

void JobFileWatcher::update_shell(std::string_view text) {
  const Shell shell = select_shell(requested_shell_, get_interpreter_line(text));
  if (shell_ == shell) return;
  if (shell_) throw std::invalid_argument("line 1: a change of shell ('#!') takes effect only in a new runner");
  if (const auto validated = validate_shell(shell); !validated) {
    if (requested_shell_.empty()) throw std::invalid_argument("line 1: " + validated.error());
    throw std::runtime_error(validated.error());
  }
  shell_ = shell;
}

// Editors save files with no final newline. But an append, or a process that is still writing, may have stopped in the
// middle of a command: `train --seed 1` of `train --seed 17`.
bool JobFileWatcher::may_be_incomplete(std::string_view text) {
  const std::hash<std::string_view> hash_text;
  const bool keeps_previous_text = previous_size_ && hash_text(text.substr(0, *previous_size_)) == previous_hash_;
  const bool is_unchanged = keeps_previous_text && text.size() == previous_size_;
  previous_size_ = text.size();
  previous_hash_ = hash_text(text);
  if (is_unchanged) return incomplete_line_.has_value();
  return keeps_previous_text || (!text.ends_with('\n') && is_open_for_writing(path_));
}

std::vector<JobLine> JobFileWatcher::read_jobs(EstablishedJobs established_jobs) {
  last_read_stamp_ = read_stamp();
  try {
    std::string text = path_.empty() ? read_standard_input() : read_file(path_, kMaxJobFileBytes);
    update_shell(text);
    const bool from_stream = path_.empty() || is_stream(path_);
    ParseOptions options{.is_valid_syntax = [&](std::string_view line) { return is_valid_syntax(*shell_, line); },
                         .established_jobs = std::move(established_jobs)};
    if (!from_stream && may_be_incomplete(text))
      options.on_incomplete_line = [&](int line_number) { incomplete_line_ = line_number; };
    incomplete_line_.reset();
    std::vector<JobLine> lines = parse_job_file(text, options);
    if (from_stream) stream_text_ = std::move(text);
    return lines;
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::format("{}, {}", name_, error.what()));
  }
}

bool JobFileWatcher::has_changed() const { return read_stamp() != last_read_stamp_; }

bool JobFileWatcher::is_stable() {
  const auto now = std::chrono::steady_clock::now();
  if (const FileStamp current_stamp = read_stamp(); std::exchange(last_seen_stamp_, current_stamp) != current_stamp)
    last_change_time_ = now;
  return now - last_change_time_ >= std::chrono::seconds(1);
}

}  // namespace cuwarden::batch
