#include "server/engine/admission.h"

#include <gtest/gtest.h>

#include <list>

namespace tokendraw {
namespace {

using Ticket = Admission::Ticket;

TEST(Admission, LargeRequestsLeaveRoomForOtherCallersAndSmallRequests) {
  Admission admission({6400, 6400});
  Ticket first(admission, "a");
  Ticket second(admission, "a");
  Ticket other(admission, "b");
  Ticket third(admission, "c");
  EXPECT_EQ(first.Resize({3200, 0}), std::nullopt);
  EXPECT_EQ(second.Resize({101, 0}), Refusal::kBytes) << "one caller holds half";
  EXPECT_EQ(other.Resize({1600, 0}), std::nullopt);
  EXPECT_EQ(third.Resize({101, 0}), Refusal::kBytes) << "large requests hold three quarters";
  std::list<Ticket> small;
  while (!small.emplace_back(admission, "c").Resize({100, 0})) {
  }
  EXPECT_EQ(admission.pending().bytes, 5600) << "the last eighth is for callers that hold little";
  while (!small.emplace_back(admission, std::to_string(small.size())).Resize({100, 0})) {
  }
  EXPECT_EQ(admission.pending().bytes, 6400);
}

TEST(Admission, ACallersSmallRequestsMayComeBeforeItsLargeOne) {
  for (const auto budget : {&Load::bytes, &Load::work}) {
    const auto load = [&](uint64_t amount) {
      Load one;
      one.*budget = amount;
      return one;
    };
    Admission admission({6400, 6400});
    std::list<Ticket> small;
    for (int i = 0; i < 9; ++i)
      EXPECT_EQ(small.emplace_back(admission, "a").Resize(load(100)), std::nullopt);
    Ticket large(admission, "a");
    EXPECT_NE(large.Resize(load(UINT64_MAX)), std::nullopt) << "beside half, they get an eighth";
    small.pop_back();
    EXPECT_EQ(large.Resize(load(UINT64_MAX)), std::nullopt);
    small.pop_back();
    large.Shrink(load(100));
    EXPECT_EQ(Ticket(admission, "a").Resize(load(3200)), std::nullopt) << "it is small once shrunk";
  }
}

TEST(Admission, AnOversizedRequestRunsButNotBesideAnother) {
  Admission admission({1000, 1000});
  Ticket second(admission, "b");
  {
    Ticket first(admission, "a");
    EXPECT_EQ(first.Resize({1, UINT64_MAX}), std::nullopt);
    EXPECT_EQ(second.Resize({1, UINT64_MAX}), Refusal::kWork);
    EXPECT_EQ(admission.pending().bytes, 1) << "a refusal takes nothing";
  }
  EXPECT_EQ(second.Resize({1, UINT64_MAX}), std::nullopt);
  second.Shrink({500, 0});
  EXPECT_EQ(admission.pending().bytes, 1);
  EXPECT_EQ(admission.pending().work, 0);
}

}  // namespace
}  // namespace tokendraw
