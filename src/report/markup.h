// HTML and SVG markup. Markup comes only from compile-time constants, and every other string is escaped, so code that
// would insert unescaped text does not compile.
#pragma once

#include <format>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace cuwarden::report {

class Html {
  // Numbers and markup are inserted unchanged. Text is escaped for an element's content or a quoted attribute.
  static auto convert_argument(auto number)
    requires std::is_arithmetic_v<decltype(number)>
  {
    return number;
  }
  static std::string_view convert_argument(const Html& html) { return html.markup_; }
  static std::string convert_argument(std::string_view text);

  template <class T>
  using Converted = decltype(convert_argument(std::declval<const T&>()));

 public:
  struct Constant {
    consteval Constant(std::string_view value) : markup(value) {}
    std::string_view markup;
  };

  Html() = default;
  explicit Html(Constant constant) : markup_(constant.markup) {}

  // Like std::format, but escapes each argument that is a string.
  template <class... Arguments>
  static Html format_markup(std::format_string<Converted<Arguments>...> format, const Arguments&... arguments) {
    Html html;
    html.markup_ = std::format(format, convert_argument(arguments)...);
    return html;
  }

  Html& operator+=(const Html& other) {
    markup_ += other.markup_;
    return *this;
  }
  friend Html operator+(Html left, const Html& right) {
    left += right;
    return left;
  }

  bool empty() const { return markup_.empty(); }
  const std::string& to_string() const { return markup_; }

 private:
  std::string markup_;
};

}  // namespace cuwarden::report
