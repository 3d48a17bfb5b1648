// Classifies names and values as secret. base/secrets.h finds them in text.
#pragma once

#include <string_view>

namespace cuwarden {

// Whether `name`, a variable, option or key in any case style, could introduce a secret.
bool may_name_secret(std::string_view name);

// Whether `value`, without its quotes, is a secret when it is given for `name`.
bool is_secret_value(std::string_view name, std::string_view value);

// Whether `word` has the form of an issued token, such as hf_ and 34 letters.
bool is_issued_token(std::string_view word);

}  // namespace cuwarden
