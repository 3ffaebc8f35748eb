// What the engine reports about itself. Calls come from many threads at once.
#ifndef SERVER_ENGINE_OBSERVER_H_
#define SERVER_ENGINE_OBSERVER_H_

#include <cstddef>

#include "server/engine/admission.h"
#include "server/engine/backend.h"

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
  virtual void OnRefusal(Refusal /*refusal*/) {}
  virtual void OnDequeued(double /*seconds*/) {}
  virtual void OnSlotsInUse(int /*change*/) {}
  virtual void OnBatch(const BatchReport& /*report*/) {}
  virtual void OnBusy(double /*seconds*/) {}
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_OBSERVER_H_
