// Bounds the bytes and the work that the server has taken on. Large requests may hold half of each
// budget for one caller and three quarters in all, so small ones find room beside them. The last
// eighth is for callers that hold little, since many small requests add up too. A request of more
// than half a budget counts as half: it runs, but not beside another like it.
#ifndef SERVER_ENGINE_ADMISSION_H_
#define SERVER_ENGINE_ADMISSION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>

#include "kernels/mutex.h"

namespace tokendraw {

struct Load {
  uint64_t bytes = 0;
  uint64_t work = 0;
};

enum class Refusal {
  kCalls,
  kBytes,
  kWork,
  kDraining,
  kDeadline,
  kSlowUpload,
  kUnfinished,
  kConnections
};

class Admission {
 public:
  // One request's share, from nothing at first until it is destroyed.
  class Ticket {
   public:
    Ticket(Admission& admission, std::string caller)
        : admission_(admission), caller_(std::move(caller)) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() { Shrink({}); }

    // A refusal leaves the share as it was.
    [[nodiscard]] std::optional<Refusal> Resize(Load load);
    void Shrink(Load load);
    Load held() const { return held_; }

   private:
    Admission& admission_;
    const std::string caller_;
    Load held_;
  };

  static constexpr uint64_t kSmallShare = 64;

  explicit Admission(Load limit) : limit_(limit) {}

  Load pending() const;
  // With every request at its whole size.
  uint64_t true_bytes() const;
  // The most that a small request takes.
  Load small() const { return {limit_.bytes / kSmallShare, limit_.work / kSmallShare}; }

 private:
  // A caller's large requests are counted apart, so that it does not matter whether its small ones
  // come before or after them: a stream's steps are admitted in any order.
  struct Holdings {
    Load all;
    Load large;
  };

  const Load limit_;
  mutable Mutex mutex_;
  Load total_ ABSL_GUARDED_BY(mutex_);
  uint64_t true_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::unordered_map<std::string, Holdings> by_caller_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_ADMISSION_H_
