#include "batch/job_file/shell_syntax.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace cuwarden::batch {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kMetacharacters = " \t\n;&|<>()";

class ShellScanner {
 public:
  explicit ShellScanner(std::string_view text) : text_(text), remaining_text_(text) {}

  ShellSyntax scan_text() && {
    while (skip_blanks()) {
      syntax_.ends_in_comment = remaining_text_.front() == '#';
      if (syntax_.ends_in_comment) {
        take_bytes(remaining_text_.find('\n'));
      } else if (remaining_text_.front() == '\n') {
        finish_command(take_bytes(1));
      } else {
        scan_token();
        syntax_.code = text_.substr(0, text_.size() - remaining_text_.size());
      }
    }
    finish_command("");
    if (!open_blocks_.empty()) syntax_.unclosed_token = open_blocks_.front();
    return std::move(syntax_);
  }

 private:
  // Returns false at the end of the text.
  bool skip_blanks() {
    take_bytes(remaining_text_.find_first_not_of(" \t"));
    return !remaining_text_.empty();
  }

  std::string_view take_bytes(size_t count) {
    const std::string_view bytes = remaining_text_.substr(0, count);
    remaining_text_.remove_prefix(bytes.size());
    return bytes;
  }

  // Consumes and returns the first of `prefixes` that comes next, or else an empty string.
  std::string_view take_prefix(std::initializer_list<std::string_view> prefixes) {
    const auto* match =
        std::ranges::find_if(prefixes, [&](std::string_view prefix) { return remaining_text_.starts_with(prefix); });
    return take_bytes(match == prefixes.end() ? 0 : match->size());
  }

  // Consumes up to the next metacharacter outside quotes and substitutions.
  std::string_view take_word() {
    const std::string_view start = remaining_text_;
    std::vector<std::string_view> openers;
    for (char previous = '\0'; !remaining_text_.empty();) {
      const std::string_view opener = openers.empty() ? "" : openers.back();
      const char byte = remaining_text_.front();
      if (byte == '\\' && opener != "'") {
        take_bytes(2);
      } else if (!opener.empty() && byte == get_closing_delimiter(opener)) {
        openers.pop_back();
        take_bytes(1);
      } else if (const std::string_view nested = take_opener(opener, previous); !nested.empty()) {
        openers.push_back(nested);
      } else if (opener.empty() && kMetacharacters.contains(byte)) {
        break;
      } else {
        take_bytes(1);
      }
      previous = byte;
    }
    if (!openers.empty()) syntax_.unclosed_token = openers.front();
    return start.substr(0, start.size() - remaining_text_.size());
  }

  static char get_closing_delimiter(std::string_view opener) {
    return opener.back() == '(' ? ')' : opener.back() == '{' ? '}' : opener.back();
  }

  // Consumes a quote or bracket that can open inside `enclosing`. `previous` is NUL at the start of a word.
  std::string_view take_opener(std::string_view enclosing, char previous) {
    if (!"$`\"'(<>"sv.contains(remaining_text_.front()) || is_one_of(enclosing, {"'", "$'", "`"})) return "";
    if (enclosing == "\"") return take_prefix({"$(", "${", "`"});
    // Within a word, a parenthesis starts an array, an extended glob or an arithmetic command.
    const bool starts_arithmetic = previous == '\0' && remaining_text_.starts_with("((");
    if (remaining_text_.front() == '(' &&
        (enclosing.ends_with('(') || "=@!+*?"sv.contains(previous) || starts_arithmetic)) {
      return take_bytes(1);
    }
    return take_prefix({"$(", "${", "$'", "<(", ">(", "`", "\"", "'"});
  }

  void scan_token() {
    syntax_.last_operator = "";
    if (const std::string_view word = take_word(); !word.empty()) {
      const bool is_descriptor =
          is_one_of(word, {"0", "1", "2"}) && (remaining_text_.starts_with('<') || remaining_text_.starts_with('>'));
      if (!is_descriptor) add_word(word);
    } else if (!command_.words.empty() && command_.words.front() == "[[" && command_.words.back() != "]]") {
      command_.words.push_back(take_bytes(1));
    } else if (const auto redirection = take_prefix({"<<<", "<<", "&>>", "&>", ">>", ">|", ">&", "<&", "<>", "<", ">"});
               !redirection.empty()) {
      skip_blanks();
      const std::string_view target = take_word();
      syntax_.has_here_document |= redirection == "<<";
      command_.redirects_to_file |= !is_one_of(target, {"/dev/null", "1", "2"});
    } else if (!take_prefix({"()", "( )"}).empty()) {
      begin_function();
    } else if (remaining_text_.front() == '(') {
      finish_command("");
      open_blocks_.push_back(take_bytes(1));
      ++subshell_depth_;
    } else if (remaining_text_.front() == ')') {
      finish_command("");
      close_subshell(take_bytes(1));
    } else {
      syntax_.last_operator = take_prefix({"&&", "||", "|&", "|", "&", ";;&", ";;", ";&", ";"});
      if (syntax_.code.empty()) report_unmatched(syntax_.last_operator);
      finish_command(syntax_.last_operator);
    }
  }

  void add_word(std::string_view word) {
    if (word == "{" && !command_.words.empty() && command_.words.front() == "function") begin_function();
    if (!command_.words.empty()) {
      command_.words.push_back(word);
    } else if (is_one_of(word, {"if", "while", "until", "{"})) {
      open_blocks_.push_back(word);
    } else if (is_one_of(word, {"then", "else", "elif", "do"})) {
      if (open_blocks_.empty()) report_unmatched(word);
    } else if (is_one_of(word, {"fi", "done", "esac", "}"})) {
      close_block(word);
    } else if (!is_one_of(word, {"!", "time"})) {
      if (is_one_of(word, {"for", "select", "case"})) open_blocks_.push_back(word);
      command_.words.push_back(word);
    }
  }

  void begin_function() {
    command_.words = {"function"};
    finish_command("");
    if (!function_depth_) function_depth_ = open_blocks_.size();
  }

  void close_subshell(std::string_view token) {
    if (!open_blocks_.empty() && open_blocks_.back() == "case") return;  // the end of a pattern
    --subshell_depth_;
    close_block(token);
  }

  void close_block(std::string_view token) {
    if (open_blocks_.empty()) return report_unmatched(token);
    open_blocks_.pop_back();
    if (function_depth_ == open_blocks_.size()) function_depth_.reset();
  }

  void report_unmatched(std::string_view token) {
    if (syntax_.unmatched_token.empty()) syntax_.unmatched_token = token;
  }

  void finish_command(std::string_view next_operator) {
    SimpleCommand command = std::exchange(command_, {});
    if (function_depth_ || (command.words.empty() && !command.redirects_to_file)) return;
    command.next_operator = next_operator;
    command.in_subshell = subshell_depth_ > 0;
    syntax_.commands.push_back(std::move(command));
  }

  std::string_view text_;
  std::string_view remaining_text_;
  ShellSyntax syntax_;
  SimpleCommand command_;
  std::vector<std::string_view> open_blocks_;
  int subshell_depth_ = 0;
  std::optional<size_t> function_depth_;  // the size of `open_blocks_` at the definition that is being scanned
};

bool has_only_alphanumerics(std::string_view text, std::string_view allowed_punctuation) {
  return std::ranges::all_of(text, [&](char byte) {
    return std::isalnum(static_cast<unsigned char>(byte)) != 0 || allowed_punctuation.contains(byte);
  });
}

}  // namespace

ShellSyntax scan_shell_syntax(std::string_view text) {
  ShellSyntax syntax = ShellScanner(text).scan_text();
  // A definition whose body starts on the next line.
  if (syntax.unclosed_token.empty() && syntax.code.ends_with("()") && !syntax.commands.empty() &&
      syntax.commands.back().words == std::vector<std::string_view>{"function"}) {
    syntax.unclosed_token = "()";
  }
  return syntax;
}

std::string_view get_assigned_name(std::string_view word) {
  const std::string_view name = word.substr(0, word.find_first_of("=+["));
  return word.contains('=') && has_only_alphanumerics(name, "_") ? name : "";
}

std::optional<std::string_view> parse_literal(std::string_view word) {
  const bool is_quoted = word.size() >= 2 && word.front() == word.back() && "'\""sv.contains(word.front());
  if (is_quoted) word = word.substr(1, word.size() - 2);
  if (!has_only_alphanumerics(word, is_quoted ? "_-+.,:/=@% " : "_-+.,:/=@%")) return std::nullopt;
  return word;
}

}  // namespace cuwarden::batch
