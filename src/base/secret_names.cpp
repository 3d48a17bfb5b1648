#include "base/secret_names.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>
#include <vector>

#include "core/one_of.h"

namespace cuwarden {
namespace {

using WordList = std::initializer_list<std::string_view>;

enum class Likelihood { none, possible, certain };

// "--hf-token", "HF_TOKEN2" and "hfToken" all give {"hf", "token"}.
std::vector<std::string> split_name(std::string_view name) {
  std::vector<std::string> parts;
  for (unsigned char previous = 0; const unsigned char character : name) {
    if (std::isalpha(character) != 0) {
      if (std::isalpha(previous) == 0 || (std::islower(previous) != 0 && std::isupper(character) != 0))
        parts.emplace_back();
      parts.back() += static_cast<char>(std::tolower(character));
    }
    previous = character;
  }
  return parts;
}

bool is_secret_noun(std::string_view part) {
  const WordList suffixes{"token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey"};
  return std::ranges::any_of(suffixes, [&](std::string_view suffix) { return part.ends_with(suffix); }) ||
         is_one_of(part, {"key", "pass", "pwd", "pw", "pat", "auth", "authorization", "bearer", "cookie", "credential",
                          "credentials", "sig", "signature", "login"});
}

// As in --eos-token, --sort-key and --forward-pass.
bool is_harmless_qualifier(std::string_view part) {
  return is_one_of(part,
                   {"bos",   "eos",    "eot",    "pad",     "unk",     "sep",      "cls",     "mask",       "stop",
                    "start", "end",    "first",  "last",    "next",    "special",  "per",     "max",        "min",
                    "num",   "image",  "text",   "prompt",  "label",   "input",    "output",  "sort",       "cache",
                    "group", "metric", "column", "primary", "forward", "backward", "dataset", "placeholder"});
}

Likelihood classify_name(std::string_view name) {
  const std::vector<std::string> parts = split_name(name);
  if (std::ranges::none_of(parts, is_secret_noun)) return Likelihood::none;
  const std::string& last = parts.back();
  if (is_one_of(last, {"file", "path", "dir", "name", "id", "type"})) return Likelihood::none;
  const bool is_switch = is_one_of(parts.front(), {"no", "use", "ask", "enable", "disable"});
  const bool is_ambiguous = is_one_of(last, {"sig", "signature", "login"}) ||
                            (parts.size() == 1 ? is_one_of(last, {"key", "pwd", "pat", "pw"})
                                               : is_harmless_qualifier(parts[parts.size() - 2]));
  const bool names_password =
      std::ranges::any_of(parts, [](const auto& part) { return is_one_of(part, {"password", "secret"}); });
  return (is_secret_noun(last) || names_password) && !is_switch && !is_ambiguous ? Likelihood::certain
                                                                                 : Likelihood::possible;
}

// Whether `value` has a run of 16 letters and digits that is neither a word nor a number.
bool has_random_substring(std::string_view value) {
  size_t length = 0;
  bool has_lower = false;
  bool has_upper = false;
  bool has_digit = false;
  for (const unsigned char character : value) {
    length = std::isalnum(character) != 0 ? length + 1 : 0;
    has_lower = length != 0 && (has_lower || std::islower(character) != 0);
    has_upper = length != 0 && (has_upper || std::isupper(character) != 0);
    has_digit = length != 0 && (has_digit || std::isdigit(character) != 0);
    if (length >= 16 && int{has_lower} + int{has_upper} + int{has_digit} >= 2) return true;
  }
  return false;
}

}  // namespace

bool may_name_secret(std::string_view name) { return classify_name(name) != Likelihood::none; }

bool is_secret_value(std::string_view name, std::string_view value) {
  const bool is_small_number = value.size() <= 2 && value.find_first_not_of("0123456789") == std::string_view::npos;
  if (is_small_number || is_one_of(value, {"true", "True", "false", "False", "none", "None", "null"})) return false;
  const Likelihood likelihood = classify_name(name);
  return likelihood == Likelihood::certain ||
         (likelihood == Likelihood::possible && has_random_substring(value) && !value.starts_with('/'));
}

bool is_issued_token(std::string_view word) {
  const WordList prefixes{"hf_",    "sk-",   "ghp_",  "gho_",      "ghs_", "ghu_", "github_pat_", "glpat-",
                          "nvapi-", "xoxb-", "xoxp-", "wandb_v1_", "AKIA", "ASIA", "AIza",        "eyJ"};
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return word.starts_with(prefix); }) &&
         has_random_substring(word);
}

}  // namespace cuwarden
