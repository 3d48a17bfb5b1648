// Lexical analysis of POSIX shell and bash text: enough to find a line's commands, and to tell if it is complete.
// It expands nothing and is no full parser, so only the shell itself can confirm a syntax error.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "core/one_of.h"

namespace cuwarden::batch {

// Every string_view refers to the scanned text.
struct SimpleCommand {
  // With their quotes; without redirections and the reserved words that precede a command. A function definition is
  // the single word "function", and its body is omitted.
  std::vector<std::string_view> words;
  std::string_view next_operator;  // "&&", ";" and so on; empty at the end of the text
  bool redirects_to_file = false;  // other than /dev/null
  bool in_subshell = false;
};

struct ShellSyntax {
  std::vector<SimpleCommand> commands;
  std::string_view code;             // the text up to the end of its last token, so without a trailing comment
  std::string_view last_operator;    // the last token, if it is a control operator
  std::string_view unclosed_token;   // a quote, bracket or reserved word that is still open at the end
  std::string_view unmatched_token;  // the first token that needs a preceding one, such as "done" or "&&"
  bool ends_in_comment = false;
  bool has_here_document = false;
};

ShellSyntax scan_shell_syntax(std::string_view text);

// Returns NAME for a word of the form NAME=VALUE, NAME+=VALUE or NAME[INDEX]=VALUE, and otherwise an empty string.
std::string_view get_assigned_name(std::string_view word);

// Returns `word` without enclosing quotes, or nullopt if the shell might expand or split it.
std::optional<std::string_view> parse_literal(std::string_view word);

}  // namespace cuwarden::batch
