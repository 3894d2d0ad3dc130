#include "primitives/clip/clamp.h"

#include <algorithm>
#include <array>
#include <limits>

#include "primitives/elementwise/channel_walk.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/clip/clamp.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

// Clamping twice changes nothing, so vectors may overlap even in place.
template <bool kPerElement, typename D, typename T>
HWY_NOINLINE void clamp_rows(D d, const ChannelBlock<T, 2> block, const T* input, T* output) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const std::int64_t last = block.length - lanes;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const T* from = input + block.offset + row * block.stride;
    T* to = output + block.offset + row * block.stride;
    const RowField<T, kPerElement> low(block.fields[0], row);
    const RowField<T, kPerElement> high(block.fields[1], row);
    const auto clamp = [&](std::int64_t i) HWY_ATTR {
      hn::StoreU(hn::Min(hn::Max(hn::LoadU(d, from + i), low.at(d, i)), high.at(d, i)), d, to + i);
    };
    std::int64_t i = 0;
    for (; i + lanes < last; i += 2 * lanes) {
      clamp(i);
      clamp(i + lanes);
    }
    if (i < last) clamp(i);
    clamp(last);
  }
}

template <typename T>
void clamp_block(const ChannelBlock<T, 2>& block, const void* input, void* output) {
  const auto* from = static_cast<const T*>(input);
  auto* to = static_cast<T*>(output);
  const hn::ScalableTag<T> full;
  const hn::Full128<T> small;
  const auto length = static_cast<std::size_t>(block.length);
  if (length >= hn::Lanes(full)) {
    block.per_element ? clamp_rows<true>(full, block, from, to)
                      : clamp_rows<false>(full, block, from, to);
  } else if (block.per_element) {
    clamp_rows<true>(hn::CappedTag<T, 1>(), block, from, to);
  } else if (length >= hn::Lanes(small)) {
    clamp_rows<false>(small, block, from, to);
  } else {
    clamp_rows<false>(hn::CappedTag<T, 1>(), block, from, to);
  }
}

void clamp_uint8(const ChannelBlock<std::uint8_t, 2>& block, const void* input, void* output) {
  clamp_block(block, input, output);
}
void clamp_int8(const ChannelBlock<std::int8_t, 2>& block, const void* input, void* output) {
  clamp_block(block, input, output);
}
void clamp_int32(const ChannelBlock<std::int32_t, 2>& block, const void* input, void* output) {
  clamp_block(block, input, output);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(clamp_uint8);
HWY_EXPORT(clamp_int8);
HWY_EXPORT(clamp_int32);

// About 20 microseconds of work. Less does not pay for waking a thread.
constexpr std::int64_t kBytesPerTask = std::int64_t{512} << 10;

template <typename T>
void fill_bounds(ClampBounds bounds, std::int64_t first, std::int64_t count,
                 const std::array<T*, 2>& fields) {
  if constexpr (sizeof(T) == sizeof(std::int32_t)) {
    bounds(first, count, fields[0], fields[1]);
  } else {
    constexpr std::int64_t kBatch = 256;
    std::array<std::array<std::int32_t, kBatch>, 2> wide;
    for (std::int64_t done = 0; done < count; done += kBatch) {
      const std::int64_t batch = std::min(kBatch, count - done);
      bounds(first + done, batch, wide[0].data(), wide[1].data());
      for (std::size_t field = 0; field < 2; ++field) {
        std::transform(wide[field].data(), wide[field].data() + batch, fields[field] + done,
                       [](std::int32_t bound) {
                         return static_cast<T>(std::clamp<std::int32_t>(
                             bound, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
                       });
      }
    }
  }
}

template <typename T>
void clamp_as(void (*kernel)(const ChannelBlock<T, 2>&, const void*, void*),
              const ElementwiseCall& call, const ConstTensorView& input, const TensorView& output,
              ClampBounds bounds) {
  ChannelWalk<T, 2>::run(
      call.state.executor, {input.shape, call.axis},
      {.element_size = sizeof(T),
       .least_per_task = kBytesPerTask / sizeof(T),
       .shortest_run = 16 / sizeof(T)},
      [&](std::int64_t first, std::int64_t count, const std::array<T*, 2>& fields) {
        fill_bounds(bounds, first, count, fields);
      },
      [&](const ChannelBlock<T, 2>& block) { kernel(block, input.data, output.data); });
}

}  // namespace

void clamp_codes(const ElementwiseCall& call, const ConstTensorView& input,
                 const TensorView& output, ClampBounds bounds) {
  call.run("clamp", {"input", input}, [&] {
    if (input.type == DataType::kUInt8) {
      clamp_as(HWY_DYNAMIC_DISPATCH(clamp_uint8), call, input, output, bounds);
    } else if (input.type == DataType::kInt8) {
      clamp_as(HWY_DYNAMIC_DISPATCH(clamp_int8), call, input, output, bounds);
    } else {
      clamp_as(HWY_DYNAMIC_DISPATCH(clamp_int32), call, input, output, bounds);
    }
  });
}

void clamp_codes(const ElementwiseCall& call, const ConstTensorView& input,
                 const TensorView& output, std::int32_t low, std::int32_t high) {
  clamp_codes(call, input, output,
              [=](std::int64_t, std::int64_t count, std::int32_t* lows, std::int32_t* highs) {
                std::fill_n(lows, count, low);
                std::fill_n(highs, count, high);
              });
}

}  // namespace qfuse::detail
#endif
