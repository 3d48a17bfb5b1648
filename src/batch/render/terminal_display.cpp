#include "batch/render/terminal_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <format>

namespace cuwarden::batch {
namespace {

size_t get_terminal_row_count() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return size.ws_row == 0 ? 24 : size.ws_row;
}

bool can_redraw_terminal() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && terminal != nullptr && std::string_view(terminal) != "dumb";
}

}  // namespace

TerminalDisplay::TerminalDisplay() : is_live_(can_redraw_terminal()) {}

void TerminalDisplay::print_lines(std::string_view lines) {
  // After Ctrl+Z and `bg`, the rows above the cursor are the shell's.
  const bool is_foreground = is_live_ && tcgetpgrp(STDOUT_FILENO) == getpgrp();
  std::string frame = drawn_row_count_ > 0 && is_foreground ? std::format("\r\x1b[{}A\x1b[J", drawn_row_count_) : "";
  frame += lines;
  drawn_row_count_ = is_foreground ? std::min(panel_.size(), get_terminal_row_count() - 1) : 0;
  // With wrapping off, the terminal truncates long lines, so each takes one row.
  for (size_t row = 0; row < drawn_row_count_; ++row) frame += std::format("\x1b[?7l{}\x1b[?7h", panel_[row]);
  // Write errors are ignored, so that the jobs continue if the reader has exited.
  std::fwrite(frame.data(), 1, frame.size(), stdout);
  std::fflush(stdout);
}

void TerminalDisplay::show_panel(std::vector<std::string> panel) {
  panel_ = std::move(panel);
  print_lines("");
}

}  // namespace cuwarden::batch
