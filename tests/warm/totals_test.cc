// What a trace tells of layers, processes and packing, and how it is kept small.

#include <algorithm>
#include <array>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/host/process.h"
#include "tests/support/refusal.h"
#include "tests/warm/files.h"

namespace qfuse::test {
namespace {

class Tracing : public WithFiles {
 protected:
  MatMul make(const Context& context, std::string_view name = {}) const {
    return {context, view(weights_.data(), {8, 8}), {.name = name}};
  }
  static void call(const MatMul& op, std::int64_t rows) {
    const std::vector<std::uint8_t> input(rows * 8, 1);
    std::vector<float> output(input.size());
    op.run(view(input.data(), {rows, 8}), view(output.data(), {rows, 8}));
  }
  static void quantize_some(const Context& context, std::int64_t count) {
    const std::vector<float> input(count, 1);
    std::vector<std::uint8_t> output(count);
    (void)quantize_dynamic(context, view(input.data(), {count}), view(output.data(), {count}));
  }

  std::array<std::int8_t, 64> weights_{1, 2, 3};
};

TEST_F(Tracing, KeptLayersOfOneShapeAreNoRepeatedPacking) {
  const Context context({.trace_file = trace_});
  std::vector<MatMul> layers;
  for (int i = 0; i < 8; ++i) call(layers.emplace_back(make(context)), 42);
  for (int i = 0; i < 200; ++i) call(layers[i % 8], 8 + i % 16);
  EXPECT_EQ(report_of(trace_).repeated_reorders.count, 0);

  // Nor are ops that come and go with other weights. With the same weights they are.
  for (weights_[5] = 1; weights_[5] < 5; ++weights_[5]) call(make(context), 42);
  EXPECT_EQ(report_of(trace_).repeated_reorders.count, 0);
  for (int i = 1; i <= 5; ++i) call(make(context), i);
  EXPECT_EQ(report_of(trace_).repeated_reorders.count, 4);
}

TEST_F(Tracing, AForkedChildIsAContextOfItsOwn) {
  const Context context({.threading = Threading::kCallingThread,
                         .route = Route::kHighway,
                         .trace_file = trace_,
                         .keep_totals = true});
  context.resize_cache(8);
  const MatMul op = make(context);
  quantize_some(context, 1);
  for (int worker = 0; worker < 4; ++worker) {
    in_forked_child([&] {
      EXPECT_TRUE(context.totals().empty());
      for (int rows = 1; rows <= 6; ++rows) call(op, rows);
    });
  }
  const profile::Report report = report_of(trace_);
  EXPECT_EQ(report.first_use_misses, 24);
  EXPECT_EQ(report.evicted_misses, 0);
  EXPECT_EQ(report.contexts, 5);
  EXPECT_EQ(context.totals().size(), 1U);
}

TEST_F(Tracing, AnOpWithoutACacheEntryHasNoChurn) {
  const Context context({.trace_file = trace_});
  for (int count = 100; count < 140; ++count) quantize_some(context, count);
  EXPECT_TRUE(report_of(trace_).churn.empty());
}

TEST_F(Tracing, LayersHaveTheOpsNameOrTheThreads) {
  const Context context({.trace_file = trace_});
  const std::string odd = "a\"b\\c\n\x1b[2J\xff";
  {
    const LayerScope outer("block");
    call(make(context, odd), 3);
    {
      const LayerScope inner(std::string(1000, 'x'));
      quantize_some(context, 5);
    }
    call(make(context), 3);
    on_threads(1, [&](int) { quantize_some(context, 5); });
  }
  std::vector<std::string> names;
  for (const profile::HotSpot& layer : report_of(trace_).hottest_layers)
    names.push_back(layer.name);
  std::ranges::sort(names);
  EXPECT_EQ(names,
            (std::vector<std::string>{"a\"b\\c\\x0a\\x1b[2J\xEF\xBF\xBD", "block",
                                      "quantize_dynamic type=float32", std::string(256, 'x')}));
  EXPECT_EQ(report_of(trace_).skipped_lines, 0);
  EXPECT_EQ(layer_name(), "");
}

TEST_F(Tracing, TheFileNeverPassesItsBound) {
  const Context context({.trace_file = trace_, .trace_bytes = 10'000});
  on_threads(4, [&](int) {
    for (int i = 0; i < 100; ++i) quantize_some(context, 5);
  });
  quantize_some(Context({.trace_file = trace_, .trace_bytes = 10'000}), 5);
  EXPECT_LE(read_file(trace_).size(), 10'000U);
  EXPECT_GT(read_file(trace_).size(), 9'500U);
  const profile::Report report = report_of(trace_);
  EXPECT_EQ(report.runs.count + context.cache_stats().lost_events, 400U);
  EXPECT_EQ(report.skipped_lines, 0);
  EXPECT_TRUE(contains(report.notes.at(0), "reached its bound"));
}

TEST_F(Tracing, TotalsAddUpToTheTraceAndCanBeReadAtAnyTime) {
  const Context context({.cache_capacity = 3, .trace_file = trace_, .keep_totals = true});
  const MatMul first = make(context, "first");
  const MatMul second = make(context, "second");
  const std::string path = folder_ / "totals";
  on_threads(4, [&](int thread) {
    for (int i = 0; i < 50; ++i) call(thread == 0 ? first : second, 1 + i % 5);
    context.write_totals(path);
  });
  context.write_totals(path);
  const profile::Report totals = report_of(path);
  const profile::Report trace = report_of(trace_);
  EXPECT_EQ(totals.runs.count, 200);
  EXPECT_NEAR(totals.runs.ms, trace.runs.ms, 1e-3);
  EXPECT_EQ(totals.hits.count, trace.hits.count);
  EXPECT_EQ(totals.misses.count, trace.misses.count);
  EXPECT_EQ(totals.evicted_misses, trace.evicted_misses);
  EXPECT_EQ(totals.packs.count, 2);
  ASSERT_EQ(totals.hottest_layers.size(), 2U);
  for (const EventTotal& total : context.totals()) {
    if (total.kind != EventKind::kRun) continue;
    EXPECT_EQ(total.count, total.layer == "first" ? 10U : 30U) << total.key;
  }
  EXPECT_TRUE(refused("keep_totals", "is not set", [] { (void)Context().totals(); }));
}

TEST_F(Tracing, TotalsAreBounded) {
  const Context context({.keep_totals = true});
  for (int i = 0; i < 33'000; ++i) {
    const LayerScope layer(std::to_string(i));
    quantize_some(context, 1);
  }
  const std::vector<EventTotal> totals = context.totals();
  EXPECT_EQ(totals.size(), 32'769U);
  EXPECT_EQ(std::ranges::find(totals, "other", &EventTotal::key)->count, 232U);
}

}  // namespace
}  // namespace qfuse::test
