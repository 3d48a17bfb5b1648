#pragma once

#include <CLI/App.hpp>
#include <chrono>
#include <stdexcept>

#include "base/text.h"

namespace cuwarden::cli {

// A malformed value is a usage error.
inline CLI::Option* add_duration_option(CLI::App& options, const char* name, std::chrono::nanoseconds& destination,
                                        const char* help) {
  const auto parse_value = [&destination, name](const std::string& text) {
    try {
      destination = parse_duration(text);
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return options.add_option_function<std::string>(name, parse_value, help)->type_name("DURATION");
}

}  // namespace cuwarden::cli
