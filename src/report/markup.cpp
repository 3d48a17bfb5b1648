#include "report/markup.h"

#include "base/text.h"

namespace cuwarden::report {

std::string Html::convert_argument(std::string_view text) {
  std::string escaped_text;
  for (const char c : escape_control_characters(text)) {
    const bool is_special = std::string_view("<>&\"'").contains(c);
    escaped_text += is_special ? std::format("&#{};", int{c}) : std::string(1, c);
  }
  return escaped_text;
}

}  // namespace cuwarden::report
