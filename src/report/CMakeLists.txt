cuwarden_module(report OPTIMIZE_SIZE
  LINK cuwarden::finding
  SOURCES
    combined.cpp
    html.cpp
    json.cpp
    markup.cpp
    rows.cpp
    suppressions.cpp
    svg.cpp
    text.cpp
  HEADERS
    markup.h
    report.h
    rows.h
    svg.h)

# Embeds report.css in a header. GCC 13 has no #embed.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report.css)
file(READ report.css style_sheet)
file(CONFIGURE OUTPUT report_css.h @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace cuwarden::report {
inline constexpr std::string_view kStyleSheet = R"css(@style_sheet@)css";
}
]])
target_include_directories(cuwarden_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
