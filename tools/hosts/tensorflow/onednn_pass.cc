#include "tools/hosts/tensorflow/onednn_pass.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tools/hosts/tensorflow/c_api.h"

// The C API has no say in the pass. So these mirror TensorFlow's C++ objects, as far as the entry
// that must change. Each is checked for its shape before a pointer in it is followed.

namespace qfuse::tensorflow {
namespace {

/// MklLayoutRewritePass::RewriteInfo. A std::function begins with the plain function that it holds.
struct Rewrite {
  std::string op;
  std::string new_op;
  std::array<void*, 4> copy_attributes;
  std::array<void*, 4> rule;
  int cause;
};

/// The members after `name` are those of MklLayoutRewritePass.
struct Pass {
  void* const* virtual_table;
  std::string name;
  Rewrite* first_rewrite;
  Rewrite* end_of_rewrites;
  Rewrite* end_of_storage;
};

/// By the stage of a graph's life, and then by phase.
using Registry = std::map<int, std::map<int, std::vector<Pass*>>>;

/// libstdc++'s std::map, for the few keys that the registry has.
bool is_small_map(const void* object) {
  struct Header {
    std::uintptr_t comparison, colour, root, first, last, size;
  };
  const auto& map = *static_cast<const Header*>(object);
  constexpr std::uintptr_t kMostKeys = 64;
  return static_cast<int>(map.colour) == 0 && map.size > 0 && map.size <= kMostKeys &&
         map.root > kMostKeys && map.first > kMostKeys && map.last > kMostKeys;
}

bool has_table_of_rewrites(const Pass& pass) {
  const auto first = reinterpret_cast<std::uintptr_t>(pass.first_rewrite);
  const auto used = reinterpret_cast<std::uintptr_t>(pass.end_of_rewrites) - first;
  const auto reserved = reinterpret_cast<std::uintptr_t>(pass.end_of_storage) - first;
  constexpr std::uintptr_t kMostBytes = 1024 * sizeof(Rewrite);
  return used <= reserved && reserved <= kMostBytes && used % sizeof(Rewrite) == 0 &&
         reserved % sizeof(Rewrite) == 0;
}

Pass* find_onednn_pass() {
  const auto registry = reinterpret_cast<const Registry* (*)()>(
      find_symbol("_ZN10tensorflow24OptimizationPassRegistry6GlobalEv"));
  const auto* table = static_cast<void**>(find_symbol("_ZTVN10tensorflow20MklLayoutRewritePassE"));
  if (registry == nullptr || table == nullptr || !is_small_map(registry())) return nullptr;
  // An object points past the offset and the type with which its virtual table begins.
  table += 2;
  for (const auto& [stage, phases] : *registry()) {
    if (!is_small_map(&phases)) continue;
    for (const auto& [phase, passes] : phases) {
      for (Pass* pass : passes) {
        if (pass->virtual_table == table) return has_table_of_rewrites(*pass) ? pass : nullptr;
      }
    }
  }
  return nullptr;
}

void* find_copier(const std::string& name) {
  return find_symbol(("_ZN10tensorflow20MklLayoutRewritePass" + std::to_string(name.size()) + name +
                      "EPKNS_4NodeEPNS_11NodeBuilderEb")
                         .c_str());
}

constexpr auto kMatMuls = std::to_array<std::string_view>(
    {"QuantizedMatMulWithBias", "QuantizedMatMulWithBiasAndDequantize",
     "QuantizedMatMulWithBiasAndRelu", "QuantizedMatMulWithBiasAndReluAndRequantize",
     "QuantizedMatMulWithBiasAndRequantize"});

bool pass_runs(const OpDefinitions& definitions) {
  const auto is_renamed = [&](auto op) { return definitions.contains("_Mkl" + std::string(op)); };
  if (std::ranges::none_of(kMatMuls, is_renamed)) return false;
  // TensorFlow reads the variable once, so its own answer is the safer one.
  if (void* is_enabled = find_symbol("_ZN10tensorflow12IsMKLEnabledEv")) {
    return reinterpret_cast<bool (*)()>(is_enabled)();
  }
  const char* setting = std::getenv("TF_ENABLE_ONEDNN_OPTS");  // NOLINT(concurrency-mt-unsafe)
  return setting == nullptr || std::string_view(setting) != "0";
}

[[noreturn]] void fail_to_recognize(std::string_view what) {
  throw std::runtime_error(
      "TensorFlow's oneDNN pass may drop transpose_a, transpose_b and input_quant_mode from "
      "quantized matmuls, and qfuse does not recognize " +
      std::string(what) + " in this TensorFlow; start it with TF_ENABLE_ONEDNN_OPTS=0");
}

}  // namespace

void keep_matmul_attributes(const OpDefinitions& definitions) {
  if (!pass_runs(definitions)) return;
  const Pass* pass = find_onednn_pass();
  if (pass == nullptr) fail_to_recognize("that pass");
  void* copy_some = find_copier("CopyAttrsQuantizedMatMulWithBias");
  void* copy_all = find_copier("CopyAttrsQuantizedMatMulWithBiasAndDequantize");
  std::vector<Rewrite*> rewrites;
  for (const std::string_view op : kMatMuls) {
    Rewrite* found = std::find_if(pass->first_rewrite, pass->end_of_rewrites, [&](auto& rewrite) {
      // A known function in its place shows that the entry has our layout, and so a name.
      const void* copier = rewrite.copy_attributes[0];
      return copier != nullptr && (copier == copy_some || copier == copy_all) && rewrite.op == op;
    });
    if (found == pass->end_of_rewrites || copy_all == nullptr) {
      fail_to_recognize("its rule for " + std::string(op));
    }
    rewrites.push_back(found);
  }
  // The pass may be running on another thread.
  for (Rewrite* rewrite : rewrites) std::atomic_ref(rewrite->copy_attributes[0]).store(copy_all);
}

}  // namespace qfuse::tensorflow
