#include "lib/onednn/kernel_names.h"

#include <algorithm>
#include <initializer_list>

#include "qfuse/info.h"

namespace qfuse {
namespace detail {
namespace {

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

// As in ref:any, ref_int8:any, ocl:ref:any and lnorm_ref:any, but not in prefetch.
bool has_word_ref(std::string_view name) {
  const auto is_border = [&](std::size_t at) {
    return at >= name.size() || name[at] == ':' || name[at] == '_' || name[at] == '+';
  };
  for (std::size_t at = name.find("ref"); at != name.npos; at = name.find("ref", at + 1)) {
    if ((at == 0 || is_border(at - 1)) && is_border(at + 3)) return true;
  }
  return false;
}

DnnlFamily family_of(std::string_view name) {
  if (has_word_ref(name)) return DnnlFamily::kReference;
  if (name.starts_with("brg_matmul") || name.starts_with("brg:")) return DnnlFamily::kBrgemmMatMul;
  if (name.starts_with("brdgmm")) return DnnlFamily::kBrgemmDepthwise;
  if (name.starts_with("brg")) return DnnlFamily::kBrgemmConvolution;
  if (contains_any(name, {"gemm:", "gemm_s8"})) return DnnlFamily::kThroughGemm;
  return name.starts_with("jit") ? DnnlFamily::kDirect : DnnlFamily::kUnknown;
}

// The wrapper drops the first three letters of the name within, unless they are "x64:".
DnnlFamily family_of_wrapped(std::string_view rest) {
  if (rest.ends_with(":any")) return DnnlFamily::kReference;
  if (rest.starts_with("_matmul")) return DnnlFamily::kBrgemmMatMul;
  return rest.starts_with("m:") ? DnnlFamily::kThroughGemm : family_of(rest);
}

}  // namespace

DnnlKernelName::DnnlKernelName(std::string_view name) {
  constexpr std::string_view kInnerProduct = "ip:any+";
  // This one is no reference kernel: it runs the two whose names follow.
  constexpr std::string_view kFusedPair = "ref_fused_convolution:any:";
  wrapped = name.starts_with(kInnerProduct) || name.starts_with(kFusedPair);
  if (name.starts_with(kFusedPair)) name.remove_prefix(kFusedPair.size());
  family = name.starts_with(kInnerProduct) ? family_of_wrapped(name.substr(kInnerProduct.size()))
                                           : family_of(name);
  amx = contains_any(name, {"amx"});
  exact_products = is_reference() || amx ||
                   contains_any(name, {"vnni", "avx10", "avx512_core_bf16", "avx512_core_fp16"});
}

}  // namespace detail

bool is_onednn_reference(std::string_view name) noexcept {
  return detail::DnnlKernelName(name).is_reference();
}

}  // namespace qfuse
