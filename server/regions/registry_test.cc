#include "server/regions/registry.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

namespace tokendraw {
namespace {

TEST(RegionRegistry, ARegionThatIsReleasedDuringCallsGoesAfterTheLast) {
  constexpr size_t kBytes = 4096;
  Importer importer;
  RegionRegistry registry({.buffers = 1, .host_bytes = kBytes}, importer);
  for (int round = 0; round < 50; ++round) {
    const std::string id = registry.LeaseHost(kBytes).value().id;
    std::atomic<int> reads = 0;
    const auto call_until_released = [&] {
      for (auto region = registry.Find(id); region.ok(); region = registry.Find(id), ++reads) {
        EXPECT_EQ(std::ranges::count((*region)->Range(0, kBytes, 1).value(), std::byte{0}), kBytes);
      }
    };
    const std::jthread first(call_until_released);
    const std::jthread second(call_until_released);
    while (reads < 4) std::this_thread::yield();
    EXPECT_TRUE(absl::IsResourceExhausted(registry.LeaseHost(1).status()));
    registry.Release(id);
    while (registry.Sweep()) std::this_thread::yield();
    EXPECT_EQ(registry.usage().host_bytes, 0);
  }
}

}  // namespace
}  // namespace tokendraw
