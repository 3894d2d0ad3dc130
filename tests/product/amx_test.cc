// The kernel on AMX's tiles. Without AMX it must be refused, and the emulator runs the rest.

#include "lib/cpu/amx.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "tests/product/scaled_tester.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

ScaledTester amx_layer(BlockWeights::Format format, std::int64_t rows, std::int64_t depth) {
  return {{.rows = rows,
           .depth = depth,
           .columns = 41,
           .input = {.sharing = Sharing::kBlock},
           .weights = {.format = format}},
          static_cast<std::uint64_t>(rows)};
}

bool has_amx() { return system_info().onednn_isa.find("amx") != std::string::npos; }

TEST(Amx, GivesTheBitsOfVnniOrIsRefused) {
  for (const GgufLayout& type : kGgufLayouts) {
    // The deep one takes two passes, of an odd number of steps where the type allows.
    for (const auto& [rows, depth] : {std::pair{16, 32}, {37, 17 * 32}}) {
      const ScaledTester tester = amx_layer(type.format, rows, depth);
      const bool reproducible = rows == 16;
      const auto run_on = [&](const char* kernel) {
        return tester.run(Context({.threads = 1, .reproducible = reproducible, .kernel = kernel}));
      };
      if (!has_amx()) {
        EXPECT_TRUE(is_unsupported("kernel", [&] { (void)run_on("gguf-amx"); }));
        return;
      }
      const GuardedTensor expected = run_on("gguf-blocks");
      // The empty name leaves the choice to the race.
      for (const char* kernel : {"gguf-amx", ""}) {
        const GuardedTensor output = run_on(kernel);
        EXPECT_TRUE(tester.is_right(output)) << type.name;
        EXPECT_EQ(std::memcmp(output.view.data, expected.view.data, output.size() * sizeof(float)),
                  0)
            << type.name << " on " << kernel;
      }
    }
  }
}

#if defined(__x86_64__)
TEST(Amx, LeavesTheTilesAsTheHostHadThem) {
  if (!has_amx()) GTEST_SKIP() << "this CPU has no AMX";
  namespace amx = detail::amx;
  const ScaledTester tester = amx_layer(BlockWeights::Format::kQ4_K, 32, 256);
  const Context context({.threads = 1, .kernel = "gguf-amx"});
  amx::Shapes after;
  EXPECT_TRUE(tester.check(context));
  asm volatile("sttilecfg %0" : "=m"(after));
  EXPECT_EQ(after.palette, 0);

  amx::Shapes shapes;
  shapes.rows[1] = 3;
  shapes.row_bytes[1] = 20;
  std::array<std::uint8_t, 60> contents{}, kept{};
  std::iota(contents.begin(), contents.end(), 1);
  asm volatile("ldtilecfg %0" : : "m"(shapes));
  amx::load<1>(contents.data(), 20);
  EXPECT_TRUE(tester.check(context));
  asm volatile("sttilecfg %0" : "=m"(after));
  amx::store<1>(kept.data(), 20);
  asm volatile("tilerelease");
  EXPECT_EQ(std::memcmp(&after, &shapes, sizeof shapes), 0);
  EXPECT_EQ(kept, contents);
}
#endif

}  // namespace
}  // namespace qfuse::test
