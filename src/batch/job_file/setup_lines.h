// Setup lines: the lines of a job file that only change the shell's state, such as `cd`, `export` and `source`.
// Each job has its own shell, so it executes the setup lines above it before its own line.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batch/job_file/shell_syntax.h"

namespace cuwarden::batch {

enum class LineKind {
  job,
  setup,
  setup_or_job,  // sources a file, substitutes a command or prints, any of which could be the work itself
};

// Throws std::invalid_argument for a line that would not have the effect that it has in a script.
LineKind classify_line(const ShellSyntax& syntax);

// Returns the word NAME=VALUE if `command` is just that, with or without `export`.
std::optional<std::string_view> get_sole_assignment(const SimpleCommand& command);

// Appended after each setup line that can fail.
inline constexpr std::string_view kSetupStatusCheck =
    "case $? in 0) ;; *) echo 'cuwarden: a setup line failed; append \"|| true\" if that is expected' >&2; exit 1 ;; "
    "esac\n";

// The setup lines up to some point of the file.
class SetupScript {
 public:
  void append_line(const ShellSyntax& syntax);

  // For a GPU request, which overrides any CUDA_VISIBLE_DEVICES that the lines so far have set.
  void restore_assigned_gpus();

  // Empty, or shell code that ends in a newline and exits if a setup line fails.
  const std::string& get_text() const { return text_; }

 private:
  struct LiteralAssignment {
    std::string prefix;  // "export NAME=" or "NAME="
    size_t size = 0;     // in `text_`
  };

  std::string text_;
  bool has_opaque_line_ = false;                         // such as `source`, which may set any variable
  std::vector<LiteralAssignment> trailing_assignments_;  // the lines at the end of `text_`
};

}  // namespace cuwarden::batch
