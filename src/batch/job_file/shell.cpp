#include "batch/job_file/shell.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <format>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "base/subprocess.h"
#include "base/text.h"
#include "batch/job_file/shell_syntax.h"
#include "core/environment.h"

namespace cuwarden::batch {
namespace {

// Returns the file that exec would run for `name`, or an empty path.
fs::path find_executable(const std::string& name) {
  const auto is_executable = [](const fs::path& path) { return access(path.c_str(), X_OK) == 0; };
  if (name.contains('/')) return is_executable(name) ? name : "";
  for (const fs::path directory : split_string(get_environment_variable("PATH"), ':')) {
    if (is_executable(directory / name)) return directory / name;
  }
  return {};
}

// True for an ELF file or a script with "#!". bash interprets any other file itself.
bool can_kernel_execute(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 4> bytes{};
  if (!file || read(file.get(), bytes.data(), bytes.size()) < 0) return false;
  const std::string_view magic(bytes.data(), bytes.size());
  return magic == "\177ELF" || magic.starts_with("#!");
}

// bash's builtins and reserved words that some system also installs as programs. true and false behave the same.
bool is_bash_builtin(std::string_view name) {
  return is_one_of(
      name, {".",       "alias",  "bg",  "cd",   "command", "echo", "fc",   "fg",   "hash",   "help",  "jobs",   "kill",
             "getopts", "printf", "pwd", "read", "test",    "time", "type", "wait", "ulimit", "umask", "unalias"});
}

// False if the environment gives bash anything to do before it runs the program `name`.
bool is_bash_transparent(const Shell& shell, const std::string& name) {
  const auto is_set = [](const std::string& variable) { return std::getenv(variable.c_str()) != nullptr; };
  std::error_code error;
  const char* working_directory = std::getenv("PWD");
  return is_one_of(shell.path, {"bash", "/bin/bash", "/usr/bin/bash"}) && shell.options.empty() &&
         !is_set("BASH_ENV") && !is_set("SHELLOPTS") && !is_set("BASH_FUNC_" + name + "%%") &&
         working_directory != nullptr && fs::equivalent(working_directory, ".", error);
}

// True if all that the shell would do is to expand one command's words, redirect, and execute the program.
bool runs_one_program(const Shell& shell, const ShellSyntax& syntax) {
  // A process substitution would become the program's child. The separators are excluded even where they scan as
  // quoted.
  if (syntax.code.find_first_of("(;|\n") != std::string_view::npos || !syntax.unclosed_token.empty()) return false;
  if (syntax.commands.size() != 1 || syntax.commands.front().words.empty()) return false;
  const std::string_view first_word = syntax.commands.front().words.front();
  const std::string name(first_word);
  return first_word.data() == syntax.code.data() && parse_literal(name) == name && get_assigned_name(name).empty() &&
         !is_bash_builtin(name) && syntax.last_operator.empty() && is_bash_transparent(shell, name) &&
         can_kernel_execute(find_executable(name));
}

std::vector<std::string> build_shell_argv(const Shell& shell, const std::vector<std::string>& arguments) {
  std::vector<std::string> argv = {shell.path};
  // Otherwise `bash -c` reads ~/.bashrc under sshd, which a script does not.
  if (fs::path(shell.path).filename() == "bash") argv.emplace_back("--norc");
  argv.insert(argv.end(), shell.options.begin(), shell.options.end());
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return argv;
}

}  // namespace

Shell select_shell(const std::string& requested_path, std::string_view interpreter_line) {
  if (!requested_path.empty()) return {requested_path};
  std::istringstream stream{std::string(interpreter_line)};
  std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  std::erase_if(words, [](const std::string& word) {
    return fs::path(word).filename() == "env" || is_one_of(word, {"-S", "-", "--"});
  });
  // With `#!/usr/bin/env -S cuwarden batch`, the job file starts its own batch.
  if (!words.empty() && fs::path(words[0]).filename() != "cuwarden") {
    if (words[0].ends_with("sh")) return {words[0], {words.begin() + 1, words.end()}};
    throw std::invalid_argument(std::format(
        "line 1: '#!' names {}, which is not a shell. A job file has one shell command per line", words[0]));
  }
  for (const char* path : {"/bin/bash", "bash"}) {
    if (!find_executable(path).empty()) return {path};
  }
  return {"/bin/sh"};
}

std::expected<void, std::string> validate_shell(const Shell& shell) {
  const SubprocessResult result =
      run_subprocess({build_shell_argv(shell, {"-c", "--", "true"}), std::chrono::minutes(1)});
  if (result.has_succeeded()) return {};
  return std::unexpected(std::format("the shell {} {}", shell.path, result.describe_termination()));
}

bool is_valid_syntax(const Shell& shell, std::string_view command) {
  return run_subprocess({build_shell_argv(shell, {"-n", "-c", "--", std::string(command)})}).has_succeeded();
}

std::vector<std::string> build_job_argv(const Shell& shell, const std::string& command) {
  const ShellSyntax syntax = scan_shell_syntax(command);
  if (!runs_one_program(shell, syntax)) return build_shell_argv(shell, {"-c", "--", command});
  const std::vector<std::string_view>& words = syntax.commands.front().words;
  const bool has_literal_words =
      std::ranges::all_of(words, [](std::string_view word) { return parse_literal(word) == word; });
  if (has_literal_words && syntax.code.find_first_of("<>") == std::string_view::npos)
    return {words.begin(), words.end()};
  // With a redirection, bash would otherwise fork.
  return build_shell_argv(shell, {"-c", "--", "exec " + command});
}

}  // namespace cuwarden::batch
