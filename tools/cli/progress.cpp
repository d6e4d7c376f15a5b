#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "tools/cli/output.h"

namespace ingot::cli {

Progress::Progress(std::size_t total)
    : total_(total), on_terminal_(::isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb") {}

void Progress::report(std::size_t done, const std::string& latest) {
  if (!on_terminal_) {
    if (10 * done / total_ >= next_tenth_) tell("[{}/{}] {}\n", done, total_, latest);
    next_tenth_ = 10 * done / total_ + 1;
    return;
  }
  constexpr std::size_t kBarWidth = 24;
  winsize window{};
  ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  const std::string line = fmt::format("[{:<{}}] {}/{} {}", std::string(kBarWidth * done / total_, '#'),
                                       kBarWidth, done, total_, printable(latest));
  // A line that wraps cannot be redrawn. The cursor goes back, so that a warning from the log overwrites the
  // bar.
  fmt::print(stderr, "\x1b[K{}\r", line.substr(0, window.ws_col > 0 ? window.ws_col - 1U : 79U));
  drawn_ = true;
}

void Progress::erase() {
  if (drawn_) std::fputs("\x1b[K", stderr);
  drawn_ = false;
}

}  // namespace ingot::cli
