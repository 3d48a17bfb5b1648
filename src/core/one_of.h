#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace cuwarden {

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> candidates) {
  return std::ranges::contains(candidates, word);
}

}  // namespace cuwarden
