#include "diagnose/queries/suppressions.h"

#include <fnmatch.h>

#include <algorithm>
#include <expected>
#include <format>

#include "base/text.h"

namespace cuwarden::diagnose {
namespace {

constexpr size_t kFingerprintLength = 10;
constexpr size_t kMaxQuotedBytes = 60;
constexpr std::string_view kBlankCharacters = " \t\r";

// Removes a byte order mark, and converts UTF-16. Only comments are expected to be outside ASCII, so any other UTF-16
// code unit becomes '?', which is a wildcard in a pattern.
std::string decode_suppression_file(std::string_view contents) {
  if (contents.starts_with("\xef\xbb\xbf")) return std::string(contents.substr(3));
  const bool has_byte_order_mark = contents.starts_with("\xff\xfe") || contents.starts_with("\xfe\xff");
  if (!has_byte_order_mark && !contents.substr(0, 2).contains('\0')) return std::string(contents);
  const size_t low_index = contents.front() == '\xfe' || contents.front() == '\0' ? 1 : 0;
  std::string text;
  for (size_t offset = has_byte_order_mark ? 2 : 0; offset + 1 < contents.size(); offset += 2) {
    const char low_byte = contents[offset + low_index];
    text += contents[offset + 1 - low_index] == 0 && (low_byte & 0x80) == 0 ? low_byte : '?';
  }
  return text;
}

std::string_view trim_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlankCharacters), text.size()));
  return text.substr(0, text.find_last_not_of(kBlankCharacters) + 1);
}

// A '#' inside a word is part of a name, as in "{lambda()#1}".
std::string_view remove_rule_comment(std::string_view line) {
  return line.starts_with('#') ? "" : line.substr(0, std::min(line.find(" #"), line.find("\t#")));
}

// `rule` is not empty, and has no comment and no surrounding blanks.
std::expected<Suppression, std::string> parse_suppression(std::string_view rule) {
  const std::string word(rule.substr(0, rule.find_first_of(kBlankCharacters)));
  const std::string pattern(trim_blanks(rule.substr(word.size())));
  if (word.size() == kFingerprintLength && word.find_first_not_of("0123456789abcdef") == std::string::npos) {
    if (pattern.empty()) return Suppression{.fingerprint = word};
    return std::unexpected(std::format("only a comment, starting with #, may follow the fingerprint {}", word));
  }
  const std::optional<Kind> kind = find_enum_value(kKindNames, word);
  if (!kind) {
    return std::unexpected(std::format(
        "expected a fingerprint of {} lowercase hexadecimal digits, or a kind such as out-of-bounds, found '{}'",
        kFingerprintLength, word.substr(0, kMaxQuotedBytes)));
  }
  if (!std::ranges::contains(kSuppressibleKinds, *kind))
    return std::unexpected(std::format("'{}' cannot be suppressed, since the program cannot continue after it", word));
  if (pattern.empty()) return std::unexpected(std::format("a kernel pattern must follow the kind, as in: {} *", word));
  return Suppression{.kind = word, .kernel_pattern = pattern};
}

bool matches_suppression(const Finding& finding, const Suppression& rule) {
  if (!rule.fingerprint.empty()) return rule.fingerprint == finding.fingerprint;
  const auto matches_name = [&](const std::string& name) {
    return fnmatch(rule.kernel_pattern.c_str(), name.c_str(), 0) == 0;
  };
  return rule.kind == to_string(finding.kind) && (matches_name(finding.kernel) || matches_name(finding.signature));
}

}  // namespace

std::vector<Suppression> parse_suppressions(std::string_view contents, std::string_view file_name) {
  std::vector<Suppression> rules;
  size_t line_number = 0;
  for (const std::string& line : split_string(decode_suppression_file(contents), '\n')) {
    ++line_number;
    const std::string_view text = trim_blanks(remove_rule_comment(line));
    if (text.empty()) continue;
    auto rule = parse_suppression(text);
    if (!rule) {
      throw std::invalid_argument(
          std::format("{}:{}: {}", file_name, line_number, escape_control_characters(rule.error())));
    }
    rules.push_back(std::move(*rule));
  }
  return rules;
}

void apply_suppressions(Report& report, const std::vector<Suppression>& rules) {
  std::erase_if(report.findings, [&](const Finding& finding) {
    const auto matches_finding = [&](const Suppression& rule) { return matches_suppression(finding, rule); };
    if (!finding.is_suppressible() || std::ranges::none_of(rules, matches_finding)) return false;
    report.suppressed_fingerprints.insert(finding.fingerprint);
    return true;
  });
}

std::string format_suppressed_count(size_t count) {
  return std::format("{} {} suppressed.", format_quantity(count, "finding"), count == 1 ? "was" : "were");
}

}  // namespace cuwarden::diagnose
