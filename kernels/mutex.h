// The standard library's mutex, which the thread sanitizer understands, with the annotations that
// let clang-tidy check what each one guards.
#ifndef KERNELS_MUTEX_H_
#define KERNELS_MUTEX_H_

#include <pthread.h>

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace tokendraw {

class ABSL_LOCKABLE Mutex : public std::mutex {
 public:
  // It spins for a moment first: it is never held for as long as a sleeper takes to wake.
  Mutex() { *native_handle() = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; }
};

class ABSL_SCOPED_LOCKABLE Lock : public std::unique_lock<std::mutex> {
 public:
  explicit Lock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : unique_lock(mutex) {}
  ~Lock() ABSL_UNLOCK_FUNCTION() = default;
  void Unlock() ABSL_UNLOCK_FUNCTION() { unlock(); }
};

}  // namespace tokendraw

#endif  // KERNELS_MUTEX_H_
