#include "tools/bench/contender.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "tools/bench/cliffs.h"
#include "tools/bench/elementwise.h"
#include "tools/bench/one_call.h"
#include "tools/bench/peak.h"
#include "tools/bench/product.h"
#include "tools/bench/product_data.h"

namespace qfuse::bench {

namespace {

Contender contender_of(const Case& c, const std::string& variant, int threads) {
  if (c.op == "peak") return peak_contender(variant == "exact", threads);
  if (c.op == "one_call") return one_call_contender(c, variant, threads);
  return c.has_weights() ? product_contender(c, variant, threads)
                         : elementwise_contender(c, variant, threads);
}

}  // namespace

void CaseData::add_quantization(const std::string& name, const Tensor& tensor) {
  numbers[name + "_scale"] = tensor.quantization.scale;
  numbers[name + "_zero_point"] = tensor.quantization.zero_point;
}

void CaseData::add_window(const Case& c) {
  const auto add = [&](const std::string& name, Size2D size) {
    numbers[name] = static_cast<double>(size.height);
    numbers[name + "_across"] = static_cast<double>(size.width);
  };
  add("kernel", c.kernel);
  add("stride", c.stride);
  add("padding", c.padding());
}

std::vector<std::string> variants_of(const Case& c) {
  if (c.op == "peak") return {"exact", "saturating"};
  std::vector<std::string> variants{"qfuse", "memcpy"};
  if (c.op == "one_call") variants = {"qfuse", "route_onednn", "route_highway"};
  if (c.has_weights()) variants = product_variants(c);
  if (find_cliff(c.name) != nullptr) variants.emplace_back(kNeighbourVariant);
  return variants;
}

Route route_of(const std::string& variant) {
  if (variant == "route_onednn") return Route::kOneDnn;
  return variant == "route_highway" ? Route::kHighway : Route::kAuto;
}

Contender make_contender(const Case& c, const std::string& variant, int threads) {
  const std::vector<std::string> variants = variants_of(c);
  if (std::ranges::find(variants, variant) == variants.end()) {
    throw std::invalid_argument(c.name + " has no variant '" + variant + "'");
  }
  if (variant != kNeighbourVariant) return contender_of(c, variant, threads);
  const Cliff& cliff = *find_cliff(c.name);
  return contender_of(parse_case(std::string(cliff.neighbour)),
                      std::string(cliff.neighbour_variant), threads);
}

CaseData data_of(const Case& c, Weights weights) {
  if (c.op == "peak") return {};
  if (c.op == "one_call") return one_call_data(c);
  return c.has_weights() ? product_data(c, weights)->describe() : elementwise_data(c);
}

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

RivalThread::RivalThread(const Contender& contender) {
  if (!contender.rival) return;
  thread_ = std::thread([this, &contender] {
    running_ = true;
    while (running_) contender.rival();
  });
  while (!running_) std::this_thread::yield();
}

RivalThread::~RivalThread() {
  running_ = false;
  if (thread_.joinable()) thread_.join();
}

}  // namespace qfuse::bench
