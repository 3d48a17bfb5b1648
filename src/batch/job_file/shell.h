// The shell that runs a batch's lines.
#pragma once

#include <expected>
#include <string>
#include <string_view>
#include <vector>

namespace cuwarden::batch {

struct Shell {
  std::string path;  // or a name to look up in PATH
  std::vector<std::string> options;

  bool operator==(const Shell&) const = default;
};

// Returns `requested_path` (--shell) if it is set, else the shell that `interpreter_line` ("#!") names, else bash if it
// is installed, else /bin/sh. Throws std::invalid_argument if `interpreter_line` does not name a shell.
Shell select_shell(const std::string& requested_path, std::string_view interpreter_line);

// Fails unless `shell` can run a command.
std::expected<void, std::string> validate_shell(const Shell& shell);

// Parses `command` without executing it.
bool is_valid_syntax(const Shell& shell, std::string_view command);

// Returns the argv that runs `command`. Where bash would only exec one program with literal arguments, that is the
// program's own argv, which saves the cost of starting bash.
std::vector<std::string> build_job_argv(const Shell& shell, const std::string& command);

}  // namespace cuwarden::batch
