// The rule by which a team shrinks, on made-up times.

#include "lib/threads/crowding.h"

#include <gtest/gtest.h>

namespace qfuse::detail {
namespace {

using namespace std::chrono_literals;

class CrowdedTeam : public testing::Test {
 protected:
  /// Holds a team of at most 64, and returns its seats.
  int hold(Crowding::Clock::duration length, Crowding::Clock::duration stalled = {}) {
    const int seats = crowding_.seats_of(64, now_);
    crowding_.note(seats, now_, now_ + length, stalled);
    now_ += length;
    return seats;
  }

 private:
  Crowding crowding_;
  Crowding::Clock::time_point now_;
};

TEST_F(CrowdedTeam, KeepsItsSeatsThroughShortDelaysAndRareStalls) {
  for (int i = 0; i < 1000; ++i) EXPECT_EQ(hold(100us, 90us), 64);
  for (int i = 0; i < 1000; ++i) EXPECT_EQ(hold(20ms, 4ms), 64);
}

TEST_F(CrowdedTeam, HalvesWithEachStallAndGrowsBackAfterARest) {
  for (const int seats : {64, 32, 16, 8, 4, 2, 1, 1}) EXPECT_EQ(hold(5ms, 4ms), seats);
  EXPECT_EQ(hold(1s), 1);
  for (const int seats : {2, 4, 8, 16, 32, 64, 64}) EXPECT_EQ(hold(1s), seats);
}

TEST_F(CrowdedTeam, SpendsLittleTimeOnTryingWhileEveryTeamStalls) {
  int stalls = 0;
  for (int i = 0; i < 10'000; ++i) {
    if (hold(1ms) == 1) continue;
    hold(5ms, 4ms);
    ++stalls;
  }
  EXPECT_GT(stalls, 20);
  EXPECT_LT(stalls * 4ms, 10'000ms / 10);
}

}  // namespace
}  // namespace qfuse::detail
