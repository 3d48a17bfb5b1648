#include "batch/job_file/parser.h"

#include <algorithm>
#include <array>
#include <format>
#include <optional>
#include <stdexcept>

#include "batch/job_file/gpu_request.h"
#include "batch/job_file/setup_lines.h"
#include "batch/job_file/shell_syntax.h"

namespace cuwarden::batch {
namespace {

// Characters that editors and web pages leave at the ends of a line: blanks, a no-break space, a zero-width space, a
// byte-order mark (one per file, after `cat`) and DOS's end-of-file mark.
constexpr std::array<std::string_view, 7> kLinePadding = {" ", "\t", "\f", "\u00a0", "\u200b", "\ufeff", "\x1a"};

bool ends_in_escape(std::string_view text) { return (text.size() - (text.find_last_not_of('\\') + 1)) % 2 == 1; }

std::string_view trim_leading_padding(std::string_view text) {
  for (;;) {
    const auto padding =
        std::ranges::find_if(kLinePadding, [&](std::string_view padding) { return text.starts_with(padding); });
    if (padding == kLinePadding.end()) return text;
    text.remove_prefix(padding->size());
  }
}

std::string_view trim_trailing_padding(std::string_view text) {
  for (;;) {
    const auto padding =
        std::ranges::find_if(kLinePadding, [&](std::string_view padding) { return text.ends_with(padding); });
    if (padding == kLinePadding.end() || ends_in_escape(text.substr(0, text.size() - padding->size()))) return text;
    text.remove_suffix(padding->size());
  }
}

std::string_view take_job_file_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char byte) { return byte == '\n' || byte == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  // Windows' text mode converts "\r\n" to "\r\r\n".
  for (const std::string_view line_terminator : {"\r\r\n", "\r\n", "\n", "\r"}) {
    if (!text.starts_with(line_terminator)) continue;
    text.remove_prefix(line_terminator.size());
    break;
  }
  return line;
}

bool is_blank_or_comment(std::string_view line) {
  return trim_leading_padding(line).empty() || trim_leading_padding(line).front() == '#';
}

bool needs_right_operand(const ShellSyntax& syntax) { return is_one_of(syntax.last_operator, {"&&", "||", "|", "|&"}); }

void validate_command_size(std::string_view command, std::string_view subject) {
  if (command.size() <= kMaxCommandBytes) return;
  throw std::invalid_argument(
      std::format("{} over the limit of {} bytes; put the command in a script", subject, kMaxCommandBytes));
}

// Its member functions throw std::invalid_argument, to which parse_jobs() adds the line number.
class JobFileParser {
 public:
  // A line of LineKind::setup_or_job is treated as `ambiguous_kind`, unless it is an established job.
  JobFileParser(std::string_view text, const ParseOptions& options, LineKind ambiguous_kind)
      : remaining_text_(text), options_(options), ambiguous_kind_(ambiguous_kind) {}

  std::vector<JobLine> parse_jobs() try {
    while (!remaining_text_.empty()) {
      first_line_ = line_count_ + 1;
      parse_command();
    }
    if (unused_setup_line_ != 0 && has_unambiguous_job_ && !is_truncated_) {
      first_line_ = unused_setup_line_;
      throw std::invalid_argument("it is a setup line with no job below it. To run it as a job, put it in parentheses");
    }
    return std::move(jobs_);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::format("line {}: {}", first_line_, error.what()));
  }

  bool has_unambiguous_job() const { return has_unambiguous_job_; }
  bool is_truncated() const { return is_truncated_; }

 private:
  std::string_view take_physical_line() {
    const size_t size_before = remaining_text_.size();
    const std::string_view line = take_job_file_line(remaining_text_);
    ++line_count_;
    reached_end_ |= line.size() == size_before;
    return line;
  }

  // Joins the lines that a `\` continues. In a comment it continues nothing.
  std::string take_logical_line() {
    std::string text;
    for (;;) {
      const std::string_view line = take_physical_line();
      if (text.empty() && is_blank_or_comment(line)) return "";
      text += line;
      validate_command_size(trim_trailing_padding(trim_leading_padding(text)), "it is");
      if (!ends_in_escape(line) || (line.contains('#') && scan_shell_syntax(text).ends_in_comment)) break;
      text.pop_back();
    }
    if (text.contains('\0')) {
      throw std::invalid_argument("it contains a NUL byte; a job file is text, one command per line");
    }
    return std::string(trim_trailing_padding(trim_leading_padding(text)));
  }

  // Returns the next logical line that has code, or an empty string at the end of the text.
  std::string take_next_code() {
    std::string text = take_logical_line();
    while (text.empty() && !reached_end_) text = take_logical_line();
    return text;
  }

  // True if the command that was just read has no line terminator, and its writer may still append to it.
  bool report_incomplete_command() {
    is_truncated_ = reached_end_ && options_.on_incomplete_line;
    if (is_truncated_) options_.on_incomplete_line(first_line_);
    return is_truncated_;
  }

  void parse_command() {
    std::string text = take_logical_line();
    if (text.empty()) return;
    ShellSyntax syntax = scan_shell_syntax(text);
    while (needs_right_operand(syntax) && !reached_end_) {
      text = std::format("{} {}", syntax.code, take_next_code());
      validate_command_size(text, "it is");
      syntax = scan_shell_syntax(text);
    }
    if (report_incomplete_command()) return;
    if (text.ends_with(" \\ ") && (remaining_text_.starts_with(' ') || remaining_text_.starts_with('\t'))) {
      throw std::invalid_argument("a space follows its last '\\', so the indented line below would be another job");
    }
    if (syntax.has_here_document) {
      throw std::invalid_argument("a here-document ('<<') spans lines, and a job is one line. Put it in a script");
    }
    if (needs_right_operand(syntax)) {
      throw std::invalid_argument(std::format("it ends in '{}', and no command follows", syntax.last_operator));
    }
    if (!syntax.unclosed_token.empty() || !syntax.unmatched_token.empty()) {
      const bool is_valid = options_.is_valid_syntax && options_.is_valid_syntax(text);
      has_unambiguous_job_ |= is_valid;
      return is_valid ? add_job(text, syntax) : parse_multiline_setup(text);
    }
    if (syntax.last_operator == "&") {
      throw std::invalid_argument(
          "it ends in '&', so its exit status would be lost. Remove that: --per-gpu runs jobs concurrently");
    }
    const LineKind kind = classify_line(syntax);
    has_unambiguous_job_ |= kind == LineKind::job;
    if (kind == LineKind::job || (kind == LineKind::setup_or_job && is_taken_as_job(text, syntax))) {
      return add_job(text, syntax);
    }
    if (kind == LineKind::setup_or_job) unused_setup_line_ = first_line_;
    add_setup_line(text, syntax);
  }

  // Decides for a line of LineKind::setup_or_job.
  bool is_taken_as_job(std::string_view text, const ShellSyntax& syntax) const {
    return ambiguous_kind_ == LineKind::job ||
           options_.established_jobs.contains(extract_gpu_request(text, syntax).command);
  }

  // Only a setup line, such as a function definition or an array, may continue without a `\`.
  void parse_multiline_setup(std::string text) {
    ShellSyntax syntax = scan_shell_syntax(text);
    if (!syntax.unmatched_token.empty()) {
      throw std::invalid_argument(std::format(
          "'{}' continues a command from another line, and each line is a separate job", syntax.unmatched_token));
    }
    const std::string token(syntax.unclosed_token);
    while (!syntax.unclosed_token.empty() && !reached_end_ && text.size() <= kMaxCommandBytes) {
      // Blank lines, comments and indentation are text inside a quote or a here-document.
      text = std::format("{}\n{}", text, take_physical_line());
      syntax = scan_shell_syntax(text);
    }
    if (report_incomplete_command()) return;
    const bool is_closed = syntax.unclosed_token.empty() && !text.contains('\0');
    if (is_closed && classify_line(syntax) != LineKind::job) return add_setup_line(text, syntax);
    const bool is_loop = is_one_of(token, {"for", "while", "until"});
    throw std::invalid_argument(
        std::format("the {} is not closed on this line, and each line is a separate job. {}",
                    is_loop             ? std::format("'{}' loop", token)
                    : token.size() == 1 ? token
                                        : std::format("'{}'", token),
                    is_loop ? "For a job per iteration, make the loop echo its commands, and give cuwarden that output"
                            : "Write the command on one line, or put it in a script"));
  }

  void add_setup_line(std::string_view text, const ShellSyntax& syntax) {
    const std::vector<std::string_view>& words = syntax.commands.front().words;
    if (syntax.commands.size() == 1 && words.size() == 2 && words[0] == "unset" &&
        is_one_of(words[1], {"CUDA_VISIBLE_DEVICES", "CUWARDEN_GPU_COUNT"})) {
      default_request_ = {};
      return;
    }
    const auto [request, command] = extract_gpu_request(text, syntax);
    if (request) {
      default_request_ = *request;
      setup_.restore_assigned_gpus();
    }
    if (const ShellSyntax remainder = scan_shell_syntax(command); !remainder.commands.empty()) {
      setup_.append_line(remainder);
    }
  }

  void add_job(std::string_view text, const ShellSyntax& syntax) {
    auto [request, command] = extract_gpu_request(text, syntax);
    if (request && request->named_gpus.empty() && !default_request_.named_gpus.empty()) {
      if (request->count != default_request_.count) {
        throw std::invalid_argument(std::format("it asks for {} GPUs, but a setup line above it names {}",
                                                request->count, default_request_.count));
      }
      request.reset();
    }
    if (jobs_.size() == kMaxJobs) {
      throw std::invalid_argument(std::format("a batch holds at most {} jobs; split the file", kMaxJobs));
    }
    SetupScript setup = setup_;
    if (request) setup.restore_assigned_gpus();
    jobs_.push_back({first_line_, request.value_or(default_request_), setup.get_text() + command,
                     !request && default_request_ != GpuRequest()});
    validate_command_size(jobs_.back().command, "with the setup lines above it, it is");
    total_bytes_ += jobs_.back().command.size();
    if (total_bytes_ > kMaxJobFileBytes) {
      throw std::invalid_argument(
          std::format("with their setup lines, the jobs are over the limit of {} bytes; source those from a file",
                      kMaxJobFileBytes));
    }
    unused_setup_line_ = 0;
  }

  std::string_view remaining_text_;
  const ParseOptions& options_;
  LineKind ambiguous_kind_;
  int line_count_ = 0;
  int first_line_ = 0;        // of the command that is being parsed
  bool reached_end_ = false;  // a line without a terminator has been read
  bool is_truncated_ = false;
  bool has_unambiguous_job_ = false;
  int unused_setup_line_ = 0;  // a line of LineKind::setup_or_job that no job has followed yet
  SetupScript setup_;
  GpuRequest default_request_;
  size_t total_bytes_ = 0;
  std::vector<JobLine> jobs_;
};

}  // namespace

std::vector<JobLine> parse_job_file(std::string_view text, const ParseOptions& options) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw std::invalid_argument(
        "line 1: the file is UTF-16; save it as UTF-8, or pipe it through: iconv -f UTF-16 -t UTF-8");
  }
  JobFileParser parser(text, options, LineKind::setup);
  std::vector<JobLine> jobs = parser.parse_jobs();
  // In a file with no other jobs, lines such as `source run.sh 1` are the jobs.
  if (!parser.has_unambiguous_job() && !parser.is_truncated())
    jobs = JobFileParser(text, options, LineKind::job).parse_jobs();
  return jobs;
}

bool is_ambiguous_job(std::string_view command) try {
  return classify_line(scan_shell_syntax(strip_setup_lines(command))) == LineKind::setup_or_job;
} catch (const std::invalid_argument&) {  // only the shell understood it
  return false;
}

std::string_view get_interpreter_line(std::string_view text) {
  const std::string_view line = trim_trailing_padding(trim_leading_padding(take_job_file_line(text)));
  return line.starts_with("#!") ? line.substr(2) : "";
}

}  // namespace cuwarden::batch
