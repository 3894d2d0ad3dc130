#include "tools/bench/cliffs.h"

#include <algorithm>

namespace qfuse::bench {
namespace {

constexpr Cliff kCliffs[] = {
    {"groups_of_2", "convolution/56x128x128k3s1g64", "depthwise/56x128k3s1"},
    {"groups_of_4", "convolution/56x128x128k3s1g32", "depthwise/56x128k3s1"},
    // A filter bank on ten seconds of sound, and a patch embedding of a grey image.
    {"mono", "convolution/160000by1x1x256k400by1s160by1-valid",
     "convolution/160000by1x2x256k400by1s160by1-valid"},
    {"mono", "convolution/224x1x768k16s16-valid", "convolution/224x2x768k16s16-valid"},
    {"column", "convolution/160000by1x1x1k255by1s1-valid",
     "convolution/1by160000x1x1k1by255s1-valid"},
    // A decoder's two products of attention, beside constant weights of the same depth and size.
    {"attention", "one_call/32x1x64x1024-transposed", "matmul/1x64x32768"},
    {"attention", "one_call/32x1x1024x64", "matmul/1x1024x2048"},
    {"other", "one_call/1x1x4096x4096", "matmul/1x4096x4096"},
    {"other", "convolution/56x64x1k3s1", "convolution/56x64x16k3s1"},
    {"other", "convolution/512x1x1k3s1", "convolution/56x64x16k3s1"},
    {"other", "depthwise/56x128k7by1s1", "depthwise/56x128k7by1s1", "route_onednn"},
    {"other", "depthwise/56x128k5s3", "depthwise/56x128k5s3", "route_onednn"},
    {"other", "max_pool/1x448x448x1k3s1", "max_pool/1x80x80x32k3s1"},
    {"other", "max_pool/1x256x256x3k3s1", "max_pool/1x80x80x32k3s1"},
    {"other", "max_pool/1x256x256x3k3s2", "max_pool/1x80x80x32k3s2"},
    {"other", "average_pool/1x448x448x1k3s1", "average_pool/1x80x80x32k3s1"},
    {"other", "average_pool/1x256x256x3k3s1", "average_pool/1x80x80x32k3s1"},
    {"other", "average_pool/1x256x256x3k3s2", "average_pool/1x80x80x32k3s2"},
    {"other", "add/1x1x400000x2-broadcast", "add/1x1x400000x2"},
    {"other", "concat/1x1x1024x1p4096-copy", "concat/1x1x1024x2048-copy"},
};

}  // namespace

std::span<const Cliff> cliffs() { return kCliffs; }

const Cliff* find_cliff(std::string_view name) {
  const Cliff* found = std::ranges::find(kCliffs, name, &Cliff::name);
  return found == std::end(kCliffs) ? nullptr : found;
}

}  // namespace qfuse::bench
