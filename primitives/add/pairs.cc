#include "primitives/add/pairs.h"

#include <algorithm>
#include <array>

#include "lib/support/fail.h"
#include "primitives/add/broadcast.h"
#include "primitives/elementwise/call.h"

namespace qfuse::detail {
namespace {

// About 20 microseconds of work. Less does not pay for waking a thread.
constexpr std::int64_t kPairsPerTask = std::int64_t{128} << 10;
constexpr std::int64_t kBlock = 4096;

// Hands out blocks of one input, through a buffer if it is broadcast.
class BlockSource {
 public:
  explicit BlockSource(const BroadcastReader& reader) : reader_(reader) {}

  const std::uint8_t* read(std::int64_t begin, std::int64_t count) {
    if (reader_.is_whole()) return reader_.data() + begin;
    std::uint8_t* const block = buffer_.data() + BroadcastReader::kMargin;
    const std::int64_t phase = begin % reader_.period();
    if (phase != phase_ || count > count_) {
      reader_.read(begin, count, block);
      phase_ = phase;
      count_ = count;
    }
    return block;
  }

 private:
  alignas(kCacheLine) std::array<std::uint8_t, kBlock + 2 * BroadcastReader::kMargin> buffer_;
  const BroadcastReader& reader_;
  std::int64_t phase_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace

Shape broadcast_shape(const Shape& a, const Shape& b) {
  check_shape("a", a);
  check_shape("b", b);
  Shape shape = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    std::int64_t& size = shape[axis + shape.rank() - shorter.rank()];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != size) {
      fail("b", "has shape {}, expected one that broadcasts with {}", to_string(b), to_string(a));
    }
  }
  check_shape("output", shape);
  return shape;
}

void check_pair(const ConstTensorView& a, const ConstTensorView& b, const TensorView& output) {
  const TensorArgument to("output", output);
  const std::array<TensorArgument, 2> inputs{{{"a", a}, {"b", b}}};
  static constexpr DataTypes kFloat32Alone = {DataType::kFloat32};
  check_supported_type("a", a.type, {DataType::kUInt8, DataType::kInt8, DataType::kFloat32});
  const DataTypes types = a.type == DataType::kFloat32 ? kFloat32Alone : kByteTypes;
  for (const TensorArgument& input : inputs) {
    check_supported_type(input.name, input.type, types);
    check_dense(input, types);
    check_per_tensor(input, ScaleUse::kFactor);
  }
  check_shape_is("output", output.shape, broadcast_shape(a.shape, b.shape));
  check_supported_type(to.name, to.type, types);
  check_dense(to, types);
  check_per_tensor(to, ScaleUse::kDivisor);
  for (const TensorArgument& input : inputs) check_disjoint_or_same(to, input);
}

void for_each_pair(const Executor& executor, const ConstTensorView& a, const ConstTensorView& b,
                   const TensorView& output, PairKernel kernel) {
  if (output.shape.elements() == 0) return;
  const BroadcastReader a_reader(a, output.shape);
  const BroadcastReader b_reader(b, output.shape);
  // With a whole number of periods in a block, a per-channel vector is written out only once.
  const std::int64_t period = std::min(a_reader.period(), b_reader.period());
  const std::int64_t block = period < kBlock ? kBlock / period * period : kBlock;
  const auto size = static_cast<std::int64_t>(size_of(output.type));
  executor.for_ranges(output.shape.elements(), kPairsPerTask / size,
                      [&](std::int64_t begin, std::int64_t end) {
                        begin *= size;
                        end *= size;
                        BlockSource a_source(a_reader);
                        BlockSource b_source(b_reader);
                        for (; begin < end; begin += block) {
                          const std::int64_t count = std::min(block, end - begin);
                          kernel(a_source.read(begin, count), b_source.read(begin, count),
                                 static_cast<std::uint8_t*>(output.data) + begin, count);
                        }
                      });
}

}  // namespace qfuse::detail
