// Owns the open calls and streams, and bounds their number before any message is read.
#ifndef SERVER_FRONTENDS_MESSAGES_OPEN_CALLS_H_
#define SERVER_FRONTENDS_MESSAGES_OPEN_CALLS_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "server/engine/admission.h"
#include "server/engine/job.h"

namespace tokendraw {

// A call that never sends its request, or never takes its reply, must not keep its share.
inline constexpr auto kStallTimeout = std::chrono::seconds(30);

// For a call from that peer: OK if it may go on, else the status to end it with.
using Verdict = std::function<absl::Status(const std::string& peer)>;

// Every method may be called at any time, also after the call has ended.
class OpenCall {
 public:
  virtual ~OpenCall() = default;
  // Finish what has been accepted, then end.
  virtual void Drain() {}
  virtual void EndIfStalled(Clock::time_point /*now*/) {}
  // Asks for the verdict only if a message may be arriving.
  virtual void GiveWay(const Verdict& /*verdict*/) {}
};

class OpenCalls {
 public:
  explicit OpenCalls(size_t limit) : limit_(limit) {}

  // Holds the call until Remove, even one that it refuses: gRPC needs it until then.
  std::optional<Refusal> Add(std::shared_ptr<OpenCall> call);
  void Remove(const OpenCall* call);
  bool empty() const;

  // Refuses new calls from now on.
  void Drain();
  void EndStalled();
  void GiveWay(const Verdict& verdict);

 private:
  struct Entry {
    std::shared_ptr<OpenCall> call;
    bool accepted;
  };

  std::vector<std::shared_ptr<OpenCall>> Accepted() const;

  const size_t limit_;
  mutable Mutex mutex_;
  std::unordered_map<const OpenCall*, Entry> calls_ ABSL_GUARDED_BY(mutex_);
  size_t accepted_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_MESSAGES_OPEN_CALLS_H_
