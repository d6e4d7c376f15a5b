#pragma once

#include <atomic>
#include <memory>
#include <mutex>

namespace ingot {

// A value made on first use by one thread while the others wait. Reading it later takes no lock, and a
// maker that throws leaves it to be tried again.
template <class T>
class Lazy {
 public:
  // `make` returns a std::unique_ptr<T>.
  template <class Make>
  T& get(Make make) {
    if (T* ready = peek()) [[likely]] {
      return *ready;
    }
    const std::lock_guard lock(mutex_);
    if (!owned_) {
      owned_ = make();
      ready_.store(owned_.get(), std::memory_order_release);
    }
    return *owned_;
  }

  // Null until it has been made.
  [[nodiscard]] T* peek() const { return ready_.load(std::memory_order_acquire); }

 private:
  std::atomic<T*> ready_ = nullptr;
  std::mutex mutex_;
  std::unique_ptr<T> owned_;
};

}  // namespace ingot
