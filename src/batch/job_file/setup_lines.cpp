#include "batch/job_file/setup_lines.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <span>
#include <stdexcept>

namespace cuwarden::batch {
namespace {

using ShellWords = std::span<const std::string_view>;

constexpr int kFalseTestStatus = 213;  // arbitrary, but not one that commands commonly return

// Returns the command's name and arguments, which follow its assignments.
ShellWords get_arguments(const SimpleCommand& command) {
  const auto is_assignment = [](std::string_view word) { return !get_assigned_name(word).empty(); };
  return {std::ranges::find_if_not(command.words, is_assignment), command.words.end()};
}

std::string_view get_command_name(const SimpleCommand& command) {
  const ShellWords arguments = get_arguments(command);
  return arguments.empty() ? "" : arguments.front();
}

bool runs_in_current_shell(const SimpleCommand& command) {
  return !command.in_subshell && !is_one_of(command.next_operator, {"|", "|&", "&"});
}

// True for `((N = 3))` and `let N=3`, but not for the nested subshells of `((a); (b))`.
bool is_arithmetic_command(const SimpleCommand& command) {
  const std::string_view name = get_command_name(command);
  if (!name.starts_with("((")) return name == "let";
  size_t index = 2;
  for (int depth = 1; depth > 0 && index < name.size(); ++index) {
    if (name[index] == '(') ++depth;
    if (name[index] == ')') --depth;
  }
  return name.substr(index) == ")";
}

// True if the arithmetic `expression` contains an assignment, an increment or a decrement.
bool has_arithmetic_assignment(std::string_view expression) {
  std::string text(expression);
  if (text.contains("++") || text.contains("--") || text.contains("<<=") || text.contains(">>=")) return true;
  for (const char* comparison : {"==", "!=", "<=", ">="}) {
    while (text.contains(comparison)) text.erase(text.find(comparison), 2);
  }
  return text.contains('=');
}

// A test's nonzero status is a result, not a failure. So is that of an arithmetic command, such as `((N = 0))`.
bool is_test_command(const SimpleCommand& command) {
  return is_one_of(get_command_name(command), {"[", "[[", "test"}) || is_arithmetic_command(command);
}

bool is_print_command(const SimpleCommand& command) {
  return is_one_of(get_command_name(command), {"echo", "printf", "pwd"}) && runs_in_current_shell(command) &&
         !command.redirects_to_file;
}

// True for `source run.sh 1`, but not for `source venv/bin/activate`.
bool may_source_work(const SimpleCommand& command) {
  if (!is_one_of(get_command_name(command), {"source", "."})) return false;
  const ShellWords arguments = get_arguments(command);
  return arguments.size() == 1 || !(arguments[1] == "activate" || arguments[1].ends_with("/bin/activate"));
}

bool changes_shell_state(const SimpleCommand& command) {
  if (!runs_in_current_shell(command)) return false;
  const ShellWords arguments = get_arguments(command);
  if (arguments.empty()) return !command.redirects_to_file;
  const std::string_view name = arguments[0];
  // `source env.sh >setup.log` is setup, but `source run.sh 1 >1.log` and `export >variables` are jobs.
  const bool loads_environment = (is_one_of(name, {"source", "."}) && arguments.size() == 2) ||
                                 (arguments.size() > 1 && is_one_of(arguments[1], {"activate", "load"}));
  if (command.redirects_to_file && !loads_environment) return false;
  if (is_arithmetic_command(command)) return std::ranges::any_of(arguments, has_arithmetic_assignment);
  const std::string_view first_argument = arguments.size() > 1 ? arguments[1] : "";
  if (is_one_of(name, {"conda", "mamba", "micromamba", "pyenv", "spack"})) {
    return is_one_of(first_argument, {"activate", "deactivate", "load", "unload"}) ||
           (first_argument == "env" && arguments.size() > 2 && arguments[2] == "activate");
  }
  // eval "$(conda shell.bash hook)", eval "$(pyenv init -)"
  if (name == "eval") return first_argument.starts_with("\"$(") || first_argument.starts_with("$(");
  return is_one_of(name, {"cd",  "pushd",  "popd",     "export", "unset",  "declare",   "typeset", "readonly",
                          "set", "shopt",  "setopt",   "ulimit", "umask",  "alias",     "unalias", "source",
                          ".",   "module", "function", "ml",     "workon", "deactivate"});
}

// True if the commands change the shell's state and do nothing else but guard or print that: `[ -f env ] && . env`,
// `mkdir -p out && cd out`, `cd data || exit 1`.
bool are_setup_commands(const std::vector<SimpleCommand>& commands) {
  bool ends_in_state_change = false;
  bool in_error_handler = false;
  for (const SimpleCommand& command : commands) {
    const std::string_view name = get_command_name(command);
    const bool is_guard = (is_test_command(command) || is_one_of(name, {"mkdir", "for"})) && !command.redirects_to_file;
    const bool changes_state = changes_shell_state(command);
    if (changes_state || is_guard) {
      ends_in_state_change = changes_state;
    } else if (!is_print_command(command) && (!in_error_handler || !is_one_of(name, {"exit", "echo", "true", ":"}))) {
      return false;
    }
    in_error_handler |= command.next_operator == "||";
  }
  return ends_in_state_change;
}

void validate_job_line(const std::vector<SimpleCommand>& commands) {
  const SimpleCommand& last = commands.back();
  const std::string_view name = get_command_name(last);
  if (commands.size() == 1 && (is_one_of(name, {"wait", "trap"}) || (name == "exec" && last.words.size() == 1))) {
    throw std::invalid_argument(std::format(
        "'{}' alone has no effect, since each line runs in its own shell. Remove it, or add it to a job's line", name));
  }
  if (get_command_name(commands.front()).starts_with("--")) {
    throw std::invalid_argument(
        "it starts with an option. To continue the previous line, end that with '\\' and nothing after it");
  }
  // With an earlier change, as in `cd a; train; cd ..`, the last one only restores the state.
  if (is_one_of(name, {"cd", "pushd", "export"}) && changes_shell_state(last) &&
      std::ranges::count_if(commands, changes_shell_state) == 1) {
    throw std::invalid_argument(std::format(
        "the '{}' at its end has no effect on other jobs. To apply it to those below, put it on its own line", name));
  }
}

void validate_setup_line(std::string_view code) {
  for (const std::string_view expansion : {"$0", "${0", "BASH_SOURCE"}) {
    if (!code.contains(expansion)) continue;
    throw std::invalid_argument(std::format("'{}' does not name the job file in a batch; write the path", expansion));
  }
  for (const std::string_view expansion : {"$(date", "`date", "$(mktemp", "`mktemp", "$(uuidgen"}) {
    if (!code.contains(expansion)) continue;
    throw std::invalid_argument(
        std::format("a setup line runs again for each job, so '{}' would give each another value. Write the value, or "
                    "export it before starting cuwarden",
                    expansion));
  }
}

// Returns `code` followed by a check of its status. In `[ -d x ] && cd x`, a false test and a failed `cd` both give
// status 1, so each test is rewritten to give kFalseTestStatus, which the check accepts. The check is a separate
// command, because `|| exit` would disable `set -e`.
std::string add_status_check(std::string_view code, const std::vector<SimpleCommand>& commands) {
  std::string text;
  size_t copied_size = 0;
  for (const SimpleCommand& command : commands | std::views::filter(is_test_command)) {
    size_t begin = command.words.front().data() - code.data();
    const size_t end = command.words.back().data() + command.words.back().size() - code.data();
    const size_t previous_index = code.substr(0, begin).find_last_not_of(" \t");
    if (previous_index != code.npos && code[previous_index] == '!') begin = previous_index;
    text += std::format("{}{{ {} || (exit {}); }}", code.substr(copied_size, begin - copied_size),
                        code.substr(begin, end - begin), kFalseTestStatus);
    copied_size = end;
  }
  std::string check(kSetupStatusCheck);
  if (copied_size != 0) check.insert(check.find(')'), std::format("|{}", kFalseTestStatus));
  return std::format("{}{}\n{}", text, code.substr(copied_size), check);
}

}  // namespace

LineKind classify_line(const ShellSyntax& syntax) {
  const std::vector<SimpleCommand>& commands = syntax.commands;
  if (commands.empty()) return LineKind::job;
  if (!are_setup_commands(commands)) {
    validate_job_line(commands);
    return LineKind::job;
  }
  LineKind kind = LineKind::setup;
  for (const SimpleCommand& command : commands) {
    if (may_source_work(command) || is_print_command(command)) kind = LineKind::setup_or_job;
    for (const std::string_view word : command.words) {
      validate_setup_line(word);
      if (word.contains("$(") || word.contains('`')) kind = LineKind::setup_or_job;
    }
  }
  return kind;
}

std::optional<std::string_view> get_sole_assignment(const SimpleCommand& command) {
  const ShellWords words = command.words;
  const bool has_one_operand = words.size() == 1 || (words.size() == 2 && words[0] == "export");
  if (!has_one_operand || command.in_subshell || get_assigned_name(words.back()).empty()) return std::nullopt;
  return words.back();
}

void SetupScript::append_line(const ShellSyntax& syntax) {
  std::string_view code = syntax.code;
  if (syntax.last_operator == ";") code.remove_suffix(1);

  has_opaque_line_ |= std::ranges::any_of(syntax.commands, [](const SimpleCommand& command) {
    return !is_one_of(get_command_name(command), {"", "export", "cd", "set"});
  });

  const std::optional<std::string_view> word = get_sole_assignment(syntax.commands.front());
  const size_t name_size = word ? get_assigned_name(*word).size() : 0;
  if (!word || syntax.commands.size() != 1 || (*word)[name_size] != '=' ||
      !parse_literal(word->substr(name_size + 1))) {
    trailing_assignments_.clear();
    text_ += add_status_check(code, syntax.commands);
    return;
  }
  // Drops an assignment that this one overwrites before any setup line can read it. Otherwise, in a file that sets a
  // variable before each job, an edit to one value would change every later job.
  const std::string prefix(code.substr(0, code.find('=') + 1));
  size_t offset = text_.size();
  for (size_t index = trailing_assignments_.size(); index-- > 0;) {
    offset -= trailing_assignments_[index].size;
    if (trailing_assignments_[index].prefix != prefix) continue;
    text_.erase(offset, trailing_assignments_[index].size);
    trailing_assignments_.erase(trailing_assignments_.begin() + index);
    break;
  }
  trailing_assignments_.push_back({prefix, code.size() + 1});
  text_.append(code) += '\n';
}

void SetupScript::restore_assigned_gpus() {
  constexpr std::string_view kSaveDevices = "cuwarden_gpus=${CUDA_VISIBLE_DEVICES-}\n";
  // With its name quoted, sets_visible_devices() does not mistake it for the job's own assignment.
  constexpr std::string_view kRestoreDevices = "export 'CUDA_VISIBLE_DEVICES'=\"$cuwarden_gpus\"\n";
  const bool may_set_variable = text_.contains("CUDA_VISIBLE_DEVICES") || has_opaque_line_;
  if (!may_set_variable || text_.ends_with(kRestoreDevices)) return;
  if (!text_.starts_with(kSaveDevices)) text_.insert(0, kSaveDevices);
  text_ += kRestoreDevices;
  trailing_assignments_.clear();
}

}  // namespace cuwarden::batch
