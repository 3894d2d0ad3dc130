#include "tools/bench/contender.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "tools/bench/elementwise.h"
#include "tools/bench/peak.h"
#include "tools/bench/product.h"
#include "tools/bench/product_data.h"

namespace qfuse::bench {

std::vector<std::string> variants_of(const Case& c) {
  if (c.op == "peak") return {"exact", "saturating"};
  return c.has_weights() ? product_variants(c) : std::vector<std::string>{"qfuse", "memcpy"};
}

Contender make_contender(const Case& c, const std::string& variant, int threads) {
  const std::vector<std::string> variants = variants_of(c);
  if (std::ranges::find(variants, variant) == variants.end()) {
    throw std::invalid_argument(c.name + " has no variant '" + variant + "'");
  }
  if (c.op == "peak") return peak_contender(variant == "exact", threads);
  return c.has_weights() ? product_contender(c, variant, threads)
                         : elementwise_contender(c, variant, threads);
}

CaseData data_of(const Case& c, bool seven_bit) {
  if (c.op == "peak") return {};
  return c.has_weights() ? product_data(c, seven_bit)->describe() : elementwise_data(c);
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
