// Masks tokens and passwords in text that cuwarden prints or stores. Commands are executed unmasked.
//
// A secret is recognized by the preceding name (HF_TOKEN=x, --password x, "api_key": "x", Authorization: x), by its
// position in a URL, or by its issuer's prefix (hf_, sk-, ghp_). Masking is idempotent.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cuwarden {

inline constexpr std::string_view kSecretMask = "***";

enum class Syntax {
  shell,        // a command line, or a message that quotes one
  argument,     // one element of argv, already unquoted
  source_code,  // only string literals can be secrets
};

// Returns `text` with each secret replaced by kSecretMask.
std::string mask_secrets(std::string_view text, Syntax syntax = Syntax::shell);

// The same for an argv, where an option's value is the next element.
std::vector<std::string> mask_secrets(const std::vector<std::string>& arguments);

}  // namespace cuwarden
