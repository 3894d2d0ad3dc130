// The instructions that tools/emulator repairs, and the dot products, against plain loops. Each
// test is skipped on a CPU without its instructions, unless QFUSE_TEST_ISA promises them.

#include <cpuid.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <thread>

#include "qfuse/qfuse.h"
#include "tests/support/random.h"

namespace qfuse::test {
namespace {

using Row = std::array<std::uint8_t, 64>;
using Tile = std::array<Row, 16>;
using Sums = std::array<std::array<std::int32_t, 16>, 16>;

enum class Register : std::uint8_t { kEax, kEbx, kEcx, kEdx };

bool cpu_has(unsigned subleaf, Register where, int bit, std::string_view level) {
  std::array<unsigned, 4> r{};
  __get_cpuid_count(7, subleaf, r.data(), &r[1], &r[2], &r[3]);
  const bool has = (r.at(static_cast<int>(where)) >> bit & 1) != 0;
  const char* promised = std::getenv("QFUSE_TEST_ISA");
  EXPECT_TRUE(has || promised == nullptr || promised != level) << "this CPU is not " << level;
  return has;
}

bool has_amx() { return cpu_has(0, Register::kEdx, 25, "AVX512_CORE_AMX"); }

Tile random_tile(std::uint64_t seed) {
  Random random(seed);
  Tile tile;
  for (Row& row : tile) {
    for (std::uint8_t& byte : row) byte = static_cast<std::uint8_t>(random.integer(0, 255));
  }
  return tile;
}

int value_of(std::uint8_t byte, bool is_signed) {
  return is_signed ? static_cast<std::int8_t>(byte) : byte;
}

// Linux refuses a signal stack of 8 KiB to a process that may use AMX.
bool takes_small_signal_stack() {
  static std::array<char, 8192> memory;
  stack_t stack{.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  const bool taken = sigaltstack(&stack, nullptr) == 0;
  stack.ss_flags = SS_DISABLE;
  sigaltstack(&stack, nullptr);
  return taken;
}

// It comes first, since the request cannot be undone.
TEST(Amx, IsRequestedOnlyByRoutesThatMayUseOneDnn) {
  if (!has_amx()) GTEST_SKIP();
  const std::uint8_t input = 2;
  const std::int8_t weight = 3;
  std::int32_t sum = 0;
  const auto multiply = [&](Route route) {
    MatMul(Context({.route = route}), view(&weight, {1, 1}))
        .run(view(&input, {1}), view(&sum, {1}));
  };
  multiply(Route::kHighway);
  EXPECT_TRUE(takes_small_signal_stack());
  multiply(Route::kAuto);
  EXPECT_EQ(takes_small_signal_stack(), system_info().onednn_isa.find("amx") == std::string::npos);
}

/// Multiplies 13 rows of 40 bytes by 9 columns, and calls `pause` while the tiles are loaded.
Sums multiply_tiles(const Tile& a, const Tile& b, bool a_signed, bool b_signed,
                    const std::function<void()>& pause) {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  EXPECT_EQ(syscall(SYS_arch_prctl, kRequestPermission, kTileData), 0);
  // The palette, and then the bytes per row and the rows of tiles 0 to 2.
  alignas(64) Row config{1};
  config[16] = 36, config[18] = 40, config[20] = 36;
  config[48] = 13, config[49] = 13, config[50] = 10;
  const std::int64_t stride = 64;
  Sums sums{};
  asm volatile("ldtilecfg %0; tilezero %%tmm0; tileloadd (%1,%3), %%tmm1; tileloadd (%2,%3), %%tmm2"
               :
               : "m"(config), "r"(&a), "r"(&b), "r"(stride)
               : "memory");
  pause();
  if (a_signed && b_signed) asm volatile("tdpbssd %tmm2, %tmm1, %tmm0");
  if (a_signed && !b_signed) asm volatile("tdpbsud %tmm2, %tmm1, %tmm0");
  if (!a_signed && b_signed) asm volatile("tdpbusd %tmm2, %tmm1, %tmm0");
  if (!a_signed && !b_signed) asm volatile("tdpbuud %tmm2, %tmm1, %tmm0");
  asm volatile("tilestored %%tmm0, (%0,%1); tilerelease" : : "r"(&sums), "r"(stride) : "memory");
  return sums;
}

Sums plain_product(const Tile& a, const Tile& b, bool a_signed, bool b_signed) {
  Sums sums{};
  for (int row = 0; row < 13; ++row) {
    for (int column = 0; column < 9; ++column) {
      for (int k = 0; k < 40; ++k) {
        sums[row][column] +=
            value_of(a[row][k], a_signed) * value_of(b[k / 4][4 * column + k % 4], b_signed);
      }
    }
  }
  return sums;
}

TEST(Amx, MultipliesEachKindOfByte) {
  if (!has_amx()) GTEST_SKIP();
  const Tile a = random_tile(1);
  const Tile b = random_tile(2);
  for (const bool a_signed : {false, true}) {
    for (const bool b_signed : {false, true}) {
      EXPECT_EQ(multiply_tiles(a, b, a_signed, b_signed, [] {}),
                plain_product(a, b, a_signed, b_signed));
    }
  }
}

TEST(Amx, KeepsItsTilesWhileAnotherThreadUsesItsOwn) {
  if (!has_amx()) GTEST_SKIP();
  const Tile a = random_tile(3);
  const Tile b = random_tile(4);
  const auto other = [&] { multiply_tiles(b, a, true, true, [] {}); };
  EXPECT_EQ(multiply_tiles(a, b, false, true, [&] { std::thread(other).join(); }),
            plain_product(a, b, false, true));
}

TEST(Amx, TellsTheShapesOfItsTiles) {
  if (!has_amx()) GTEST_SKIP();
  alignas(64) Row config{};
  multiply_tiles({}, {}, false, false, [&] { asm volatile("sttilecfg %0" : "=m"(config)); });
  EXPECT_EQ((std::array<int, 3>{config[0], config[18], config[50]}), (std::array{1, 40, 10}));
}

TEST(Avx512, InsertsTheByteAtAShortDisplacement) {
  if (!cpu_has(0, Register::kEbx, 30, "AVX512_CORE")) GTEST_SKIP();
  const Row bytes = random_tile(5)[0];
  std::array<std::uint8_t, 16> result{};
  asm volatile(
      "vpxor %%xmm0, %%xmm0, %%xmm0; %{evex%} vpinsrb $2, 7(%1), %%xmm0, %%xmm0; vmovdqu %%xmm0, %0"
      : "=m"(result)
      : "r"(&bytes)
      : "xmm0", "memory");
  EXPECT_EQ(result, (std::array<std::uint8_t, 16>{0, 0, bytes[7]}));
}

// oneDNN writes new kernels over the pages of old ones, and Linux patches itself while it boots.
TEST(Code, RunsAsItWasLastWritten) {
  constexpr std::size_t kPage = 4096;
  void* page =
      mmap(nullptr, kPage, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(page, MAP_FAILED);
  for (std::size_t offset = 0; offset < kPage; offset += 128) {
    void* code = static_cast<std::byte*>(page) + offset;
    for (std::uint8_t value = 1; value <= 2; ++value) {
      const std::array<std::uint8_t, 6> return_value{0xb8, value, 0, 0, 0, 0xc3};  // mov eax; ret
      std::memcpy(code, return_value.data(), return_value.size());
      EXPECT_EQ(reinterpret_cast<int (*)()>(code)(), value) << "at " << offset;
    }
  }
  munmap(page, kPage);
}

TEST(Vnni, AddsFourProductsWithoutSaturating) {
  const bool evex = cpu_has(0, Register::kEcx, 11, "AVX512_CORE_VNNI");
  const bool vex = cpu_has(1, Register::kEax, 4, "AVX2_VNNI");
  if (!evex && !vex) GTEST_SKIP();
  Tile bytes = random_tile(6);
  bytes[0][0] = bytes[0][1] = 255;
  bytes[1][0] = bytes[1][1] = 127;
  std::array<std::int32_t, 8> expected{};
  for (int i = 0; i < 32; ++i) expected[i / 4] += bytes[0][i] * value_of(bytes[1][i], true);
  std::array<std::int32_t, 8> sums{};
#define QFUSE_EXPECT_DOT_PRODUCTS(prefix)                                         \
  asm volatile("vpxor %%xmm0, %%xmm0, %%xmm0; vmovdqu (%1), %%ymm1; " prefix      \
               " vpdpbusd 64(%1), %%ymm1, %%ymm0; vmovdqu %%ymm0, %0; vzeroupper" \
               : "=m"(sums)                                                       \
               : "r"(&bytes)                                                      \
               : "xmm0", "xmm1", "memory");                                       \
  EXPECT_EQ(sums, expected)
  if (evex) {
    QFUSE_EXPECT_DOT_PRODUCTS("%{evex%}");
  }
  if (vex) {
    QFUSE_EXPECT_DOT_PRODUCTS("%{vex%}");
  }
}

}  // namespace
}  // namespace qfuse::test
