// The runner's standard output. In a terminal, messages scroll above a redrawn panel; otherwise there is no panel.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cuwarden::batch {

class TerminalDisplay {
 public:
  TerminalDisplay();
  TerminalDisplay(const TerminalDisplay&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the format strings are checked at compile time
  ~TerminalDisplay() { show_panel({}); }

  bool is_live() const { return is_live_; }

  void print_lines(std::string_view lines);
  void show_panel(std::vector<std::string> panel);

 private:
  bool is_live_;
  std::vector<std::string> panel_;
  size_t drawn_row_count_ = 0;
};

}  // namespace cuwarden::batch
