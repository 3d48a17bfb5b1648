#include "base/secrets.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <ranges>

#include "base/secret_names.h"
#include "core/one_of.h"

namespace cuwarden {
namespace {

using namespace std::string_view_literals;

constexpr size_t kNotFound = std::string_view::npos;
constexpr size_t kMaxContextSize = 200;
constexpr std::string_view kWhitespace = " \t\r\n";
constexpr std::string_view kWordDelimiters = " \t\r\n;&|)";

struct TextSpan {
  size_t begin = 0;
  size_t end = 0;
};

bool is_name_character(unsigned char character) {
  return std::isalnum(character) != 0 || character == '_' || character == '-';
}

bool is_quote(char character) { return character == '\'' || character == '"'; }

// "--" ends a shell's options, and "-c" may be combined with others, as in "-ec".
bool is_script_option(std::string_view word) {
  return word == "--" || (word.starts_with('-') && !word.starts_with("--") && word.ends_with('c'));
}

// Returns the words of the last simple command in `text`, up to kMaxContextSize characters.
std::string_view get_last_command(std::string_view text) {
  text.remove_prefix(text.size() - std::min(text.size(), kMaxContextSize));
  return text.substr(text.find_last_of(";&|\n") + 1);
}

// Whether -p, after the words in `command`, gives a password. For most programs it is a port or a switch.
bool takes_password_after_p(std::string_view command) {
  command = get_last_command(command);
  return command.ends_with("sshpass ") || command.contains(" login ");
}

// The part of `value` that is secret when it is the word after `option`, which follows `command`.
std::optional<TextSpan> find_option_secret(std::string_view command, std::string_view option, std::string_view value) {
  if (value.starts_with("--") || (value.starts_with('-') && value.size() == 2)) return std::nullopt;
  if (option == "-p" && takes_password_after_p(command)) return TextSpan{0, value.size()};
  if (option == "--relogin") option = "login";
  if (option == "-u" || option == "--user") {  // curl's USER:PASSWORD, but not docker's UID:GID
    const size_t colon = value.find(':');
    const bool has_password = colon != kNotFound && value.find_first_not_of("0123456789:") != kNotFound;
    return has_password ? std::optional(TextSpan{colon + 1, value.size()}) : std::nullopt;
  }
  const bool takes_value = option.starts_with('-') || option == "login" || option == "Bearer";
  return takes_value && is_secret_value(option, value) ? std::optional(TextSpan{0, value.size()}) : std::nullopt;
}

bool is_mysql_client(std::string_view program) {
  return program.starts_with("mariadb-") ||
         is_one_of(program,
                   {"mariadb", "mariabackup", "mysql", "mysql_upgrade", "mysqladmin", "mysqlbinlog", "mysqlcheck",
                    "mysqldump", "mysqlimport", "mysqlpump", "mysqlsh", "mysqlshow", "mysqlslap"});
}

// If `word` is an option with attached credentials for a program in `command`, returns the size of the option: 2 for
// mysql's "-pPASSWORD", or 3 for curl's "-suUSER:PASSWORD". The program may follow a launcher such as `docker exec db`.
std::optional<size_t> find_credential_option_size(std::string_view command, std::string_view word) {
  const size_t letter_index = word.find_first_not_of("fikLsSv", 1);  // curl's common switches
  if (!word.starts_with('-') || letter_index == kNotFound || !"pu"sv.contains(word[letter_index])) return std::nullopt;
  for (const auto token : get_last_command(command) | std::views::split(' ')) {
    std::string_view program(token);
    program.remove_prefix(program.find_last_of("/('\"`\t") + 1);
    if (is_one_of(program, {"cp", "install", "ls", "mkdir", "rsync", "tar"})) break;  // `mkdir mysql -pv`
    if (program == "curl" && word[letter_index] == 'u') return letter_index + 1;
    if (is_mysql_client(program) && word.starts_with("-p")) return 2;
  }
  return std::nullopt;
}

// The part of `value` that is secret when it is attached to an option that find_credential_option_size() found.
std::optional<TextSpan> find_attached_secret(std::string_view option, std::string_view value) {
  if (option != "-p") return find_option_secret("", "-u", value);
  // docker run --name mysql -p3306:3306
  const bool is_port_mapping = value.contains(':') && value.find_first_not_of("0123456789:.") == kNotFound;
  return value.empty() || is_port_mapping ? std::nullopt : std::optional(TextSpan{0, value.size()});
}

// Whether "NAME:DIGITS/PATH@REST", which follows "`scheme`://" in `text`, has a password, and not a port and a path
// such as "host:8080/repo.git@main". `colon` and `slash` enclose the digits.
bool is_password_with_leading_digits(std::string_view scheme, std::string_view text, size_t colon, size_t slash) {
  const size_t at = text.find('@');
  if (at == kNotFound || at < colon || text.find('?') < at) return false;
  const std::string_view name = text.substr(0, colon);
  const std::string_view digits = text.substr(colon + 1, slash - colon - 1);
  if (digits.size() > 5 || (digits.size() == 5 && digits > "65535")) return true;
  // Only these schemes commonly have a revision or a package name after '@' in a path.
  if (!is_one_of(scheme, {"http", "https", "ssh", "git", "docker", "oci", "oras"})) return true;
  if (name.contains('.') || name == "localhost" || text[at - 1] == '/') return false;
  const std::string_view rest = text.substr(at + 1);
  const std::string_view host = rest.substr(0, rest.find('/'));
  const size_t digit_index = host.starts_with('v') ? 1 : 0;
  const bool is_version =
      host.find_first_not_of("0123456789.", digit_index) == kNotFound && std::ranges::count(host, '.') < 3;
  return !is_version && !host.starts_with("sha256:") && rest.find_first_of(".:/") != kNotFound;
}

class SecretFinder {
 public:
  SecretFinder(std::string_view text, Syntax syntax) : text_(text), syntax_(syntax) {}

  // Returns the first secret whose name, scheme or prefix begins at or after `from`.
  std::optional<TextSpan> find_next_secret(size_t from) const {
    for (TextSpan name{from, from}; name.begin < text_.size(); name.begin = std::max(name.end, name.begin + 1)) {
      name.end = std::find_if_not(text_.begin() + name.begin, text_.end(), is_name_character) - text_.begin();
      if (name.end == name.begin) continue;
      if (is_issued_token(get_text(name))) {
        while (get_character(name.end) == '.' && is_name_character(get_character(name.end + 1))) {  // a JWT's parts
          name.end = std::find_if_not(text_.begin() + name.end + 1, text_.end(), is_name_character) - text_.begin();
        }
        return name;
      }
      const auto secret =
          text_.substr(name.end).starts_with("://") ? find_url_secret(name) : find_secret_after_name(name);
      if (secret && secret->end > secret->begin && !is_shell_expansion(*secret)) return secret;
    }
    return std::nullopt;
  }

 private:
  char get_character(size_t index) const { return index < text_.size() ? text_[index] : '\0'; }
  std::string_view get_text(TextSpan span) const { return text_.substr(span.begin, span.end - span.begin); }
  size_t skip_characters(size_t index, std::string_view characters) const {
    return std::min(text_.find_first_not_of(characters, index), text_.size());
  }
  size_t find_any_character(size_t index, std::string_view characters) const {
    return std::min(text_.find_first_of(characters, index), text_.size());
  }

  // $HF_TOKEN or $(cat token.txt) refers to a secret without containing it.
  bool is_shell_expansion(TextSpan value) const {
    if (syntax_ != Syntax::shell || text_[value.begin] != '$' || text_[value.begin - 1] == '\'') return false;
    const unsigned char next = get_character(value.begin + 1);
    return next == '(' || next == '{' || std::isupper(next) != 0;
  }

  // Returns the index of the quote that closes the one at `open_index`, or the size of the text.
  size_t find_closing_quote(size_t open_index) const {
    size_t index = open_index + 1;
    while (index < text_.size() && text_[index] != text_[open_index])
      index += text_[index] == '\\' && text_[open_index] == '"' ? 2 : 1;
    return std::min(index, text_.size());
  }

  // The shell word at `begin`, without quotes that surround all of it. It may lie inside a quoted script.
  TextSpan read_value(size_t begin) const {
    if (text_.substr(begin).starts_with("\\\""))
      return {begin + 2, std::min(text_.find("\\\"", begin + 2), text_.size())};
    size_t end = begin;
    while (end < text_.size() && !kWordDelimiters.contains(text_[end])) {
      if (!is_quote(text_[end])) {
        end += text_[end] == '\\' ? 2 : 1;
        continue;
      }
      const auto is_word_end = [&](size_t index) {
        return find_any_character(index, " \t\r\n;&|),}]") == std::min(index, text_.size());
      };
      if (end != begin && is_word_end(end + 1)) break;  // it closes the enclosing string
      const size_t close_index = find_closing_quote(end);
      if (end == begin && is_word_end(close_index + 1)) return {begin + 1, close_index};
      end = close_index + 1;
    }
    return {begin, std::min(end, text_.size())};
  }

  // If NAME=VALUE is a whole argument, as in env "PASSWORD=a b", returns where that argument ends.
  std::optional<size_t> find_argument_end(TextSpan name) const {
    size_t begin = name.begin;
    while (begin > 0 && (is_name_character(text_[begin - 1]) || text_[begin - 1] == '=' || text_[begin - 1] == '.'))
      --begin;
    if (begin == 0) return syntax_ == Syntax::argument ? std::optional(text_.size()) : std::nullopt;
    if (!is_quote(text_[begin - 1])) return std::nullopt;
    std::string_view before = text_.substr(0, begin - 1);
    before = before.substr(0, before.find_last_not_of(kWhitespace) + 1);
    if (is_script_option(before.substr(before.find_last_of(kWhitespace) + 1))) return std::nullopt;
    return find_closing_quote(begin - 1);
  }

  std::optional<TextSpan> find_url_secret(TextSpan scheme) const {
    const size_t begin = scheme.end + 3;
    const std::string_view rest = get_text({begin, find_any_character(begin, " \t\r\n\"")});
    const size_t colon = rest.find(':');
    const size_t slash = rest.find('/');
    // A password may hold an unescaped slash, but digits before one are usually a port.
    const bool has_password = colon < slash && (rest.find_first_not_of("0123456789", colon + 1) != slash ||
                                                is_password_with_leading_digits(get_text(scheme), rest, colon, slash));
    const size_t first_at = rest.substr(0, has_password ? kNotFound : slash).find('@');
    if (first_at == kNotFound) return std::nullopt;
    const size_t last_at = rest.rfind('@', rest.find('/', first_at));
    if (colon < last_at) return TextSpan{begin + colon + 1, begin + last_at};
    // Over HTTP, a user with no password is usually a token.
    return get_text(scheme).starts_with("http") ? std::optional(TextSpan{begin, begin + last_at}) : std::nullopt;
  }

  // NAME = "literal", and "NAME": "literal" in JSON.
  std::optional<TextSpan> find_literal(TextSpan name) const {
    const size_t separator = skip_characters(name.end, "\\\"'] ");
    if (get_character(separator) != '=' && get_character(separator) != ':') return std::nullopt;
    const size_t begin = skip_characters(separator + 1, kWhitespace);
    if (!is_quote(get_character(begin + (get_character(begin) == '\\' ? 1 : 0)))) return std::nullopt;
    return text_[begin] == '\\' ? read_value(begin) : TextSpan{begin + 1, find_closing_quote(begin)};
  }

  // "Authorization: Bearer x" and "X-Api-Key: x". "unexpected token: x" in a message is not a header.
  std::optional<TextSpan> find_header_value(TextSpan name) const {
    const std::string_view header = get_text(name);
    if (!header.contains('-') && !header.ends_with("uthorization") && !header.ends_with("ookie")) return std::nullopt;
    return TextSpan{skip_characters(name.end + 1, kWhitespace), find_any_character(name.end, "\"'\n")};
  }

  // "-pPASSWORD" and "-uUSER:PASSWORD", which start with `name`.
  std::optional<TextSpan> find_secret_in_option(TextSpan name) const {
    const auto option_size = find_credential_option_size(text_.substr(0, name.begin), get_text(name));
    if (!option_size) return std::nullopt;
    const size_t begin = name.begin + *option_size;
    const auto argument_end = find_argument_end(name);
    const TextSpan value = argument_end ? TextSpan{begin, *argument_end} : read_value(begin);
    const auto secret = find_attached_secret(get_text({name.begin, begin}), get_text(value));
    if (!secret) return std::nullopt;
    return TextSpan{value.begin + secret->begin, value.begin + secret->end};
  }

  std::optional<TextSpan> find_secret_after_name(TextSpan name) const {
    if (const auto secret = find_secret_in_option(name)) return secret;
    const std::string_view name_text = get_text(name);
    const char separator = get_character(name.end);
    const bool has_user = name_text == "--user" && separator == '=';
    if (has_user || (kWhitespace.contains(separator) && (syntax_ != Syntax::source_code || name_text == "Bearer"))) {
      const bool is_known_option =
          name_text == "-u" || name_text == "--user" || name_text == "-p" || name_text == "--relogin";
      if (!may_name_secret(name_text) && !is_known_option) return std::nullopt;
      const TextSpan value = read_value(has_user ? name.end + 1 : skip_characters(name.end, kWhitespace));
      if (const auto secret = find_option_secret(text_.substr(0, name.begin), name_text, get_text(value))) {
        return TextSpan{value.begin + secret->begin, value.begin + secret->end};
      }
    }
    if (!may_name_secret(name_text)) return std::nullopt;
    std::optional<TextSpan> value;
    const bool is_query = name.begin > 0 && text_[name.begin - 1] == '?';
    if (separator == '=' && (syntax_ != Syntax::source_code || is_query)) {
      const auto argument_end = find_argument_end(name);
      value = argument_end ? TextSpan{name.end + 1, *argument_end} : read_value(name.end + 1);
    } else if (text_.substr(0, name.begin).ends_with("${") && separator == ':') {  // ${NAME:-default}
      const size_t begin = std::min(name.end + 2, text_.size());
      value = TextSpan{begin, get_character(name.end + 1) == '?' ? begin : find_any_character(begin, "}")};
    } else {
      value = find_literal(name);
      if (!value && separator == ':' && syntax_ != Syntax::source_code) value = find_header_value(name);
    }
    return value && is_secret_value(name_text, get_text(*value)) ? value : std::nullopt;
  }

  std::string_view text_;
  Syntax syntax_;
};

// Returns the index at which a password starts in `argument`, if that is an option with attached credentials.
std::optional<size_t> find_attached_password_index(std::string_view command, std::string_view argument) {
  const auto option_size = find_credential_option_size(command, argument);
  if (!option_size) return std::nullopt;
  const auto secret = find_attached_secret(argument.substr(0, *option_size), argument.substr(*option_size));
  return secret ? std::optional(*option_size + secret->begin) : std::nullopt;
}

}  // namespace

std::string mask_secrets(std::string_view text, Syntax syntax) {
  const SecretFinder finder(text, syntax);
  std::string masked;
  size_t copied_size = 0;
  while (const std::optional<TextSpan> secret = finder.find_next_secret(copied_size)) {
    masked.append(text, copied_size, secret->begin - copied_size).append(kSecretMask);
    copied_size = secret->end;
  }
  return masked.append(text, copied_size);
}

std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments) {
  std::vector<std::string> masked;
  std::string command;  // the last words before `previous`
  for (std::string_view previous; const std::string& argument : arguments) {
    const bool is_bare_option =
        std::ranges::all_of(previous, [](char character) { return is_name_character(character) || character == '.'; });
    const auto secret = is_bare_option ? find_option_secret(command, previous, argument) : std::nullopt;
    command.erase(0, command.size() - std::min(command.size(), kMaxContextSize)).append(previous) += ' ';
    if (const auto index = secret ? secret->begin : find_attached_password_index(command, argument)) {
      masked.push_back(argument.substr(0, *index).append(kSecretMask));
    } else {
      masked.push_back(mask_secrets(argument, is_script_option(previous) ? Syntax::shell : Syntax::argument));
    }
    previous = argument;
  }
  return masked;
}

}  // namespace cuwarden
