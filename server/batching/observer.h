// What the workers report about themselves. Calls come from many threads at once.
#ifndef SERVER_BATCHING_OBSERVER_H_
#define SERVER_BATCHING_OBSERVER_H_

#include <cstddef>

#include "server/batching/backend.h"

namespace tokendraw {

struct BatchReport {
  size_t rows = 0;
  size_t calls = 0;
  double fill_ratio = 0;
  double pack_seconds = 0;
  BatchTimes times;
};

class Observer {
 public:
  virtual ~Observer() = default;
  virtual void OnDequeued(double /*seconds*/) {}
  virtual void OnSlotsInUse(int /*change*/) {}
  virtual void OnBatch(const BatchReport& /*report*/) {}
  virtual void OnBusy(double /*seconds*/) {}
};

}  // namespace tokendraw

#endif  // SERVER_BATCHING_OBSERVER_H_
