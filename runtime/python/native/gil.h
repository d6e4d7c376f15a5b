#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace ingot::python {

// Around everything that enters the runtime: it may compile, wait for another thread that does, or find
// the driver's queue full.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() { reacquire(state_); }

 private:
  // While Python before 3.14 shuts down, it ends a daemon thread that asks for the GIL by unwinding it,
  // which would abort the process here. Such a thread sleeps instead.
  [[gnu::noinline]] static void reacquire(PyThreadState* state) {
    struct SleepIfUnwound {
      bool returned = false;
      ~SleepIfUnwound() {
        while (!returned) ::pause();
      }
    } guard;
    PyEval_RestoreThread(state);
    guard.returned = true;
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace ingot::python
