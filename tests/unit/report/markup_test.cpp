#include "report/markup.h"

#include <gtest/gtest.h>

namespace cuwarden::report {
namespace {

static_assert(!std::is_constructible_v<Html, std::string>);
static_assert(!std::is_convertible_v<const char*, Html>);

TEST(Html, EscapesTextArguments) {
  EXPECT_EQ(Html::format_markup("<p>{}</p>", std::string("<b a=\"&'>")).to_string(),
            "<p>&#60;b a=&#34;&#38;&#39;&#62;</p>");
}

TEST(Html, InsertsMarkupAndNumbersUnchanged) {
  const Html bold = Html::format_markup("<b>{}</b>", "&");
  EXPECT_EQ(Html::format_markup("{} {:.1f}", bold, -1.5).to_string(), "<b>&#38;</b> -1.5");
}

}  // namespace
}  // namespace cuwarden::report
