#include "primitives/product/drivers/narrow/layouts.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "primitives/product/drivers/narrow/blocking.h"
#include "primitives/product/weights/panel_layout.h"

namespace qfuse::detail {
namespace {

PanelLayout::Sizes panel_sizes(const Problem& p) {
  const std::int64_t run = NarrowBlocking::run_of(p);
  return {.columns = NarrowBlocking::pixels_in_fold(p) * p.out_channels,
          .runs = p.depth() / run,
          .run_length = run,
          .padded_run_length = round_up(run, 2)};
}

class FoldLayout final : public WeightLayout {
 public:
  explicit FoldLayout(const Problem& p)
      : panels_(panel_sizes(p)),
        depth_(p.depth()),
        columns_(p.out_channels),
        pixels_(NarrowBlocking::pixels_in_fold(p)) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override {
    return dynamic_cast<const FoldLayout*>(&other) != nullptr;
  }
  [[nodiscard]] std::string description() const override {
    return "folds " + std::to_string(pixels_) + " " + panels_.description();
  }
  [[nodiscard]] std::size_t bytes() const override { return panels_.bytes(); }

  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override {
    std::vector<std::int8_t> repeated(depth_ * pixels_ * columns_);
    for (std::int64_t i = 0; i < depth_ * pixels_; ++i) {
      std::copy_n(plain + i / pixels_ * columns_, columns_, &repeated[i * columns_]);
    }
    panels_.pack(executor, repeated.data(), packed);
  }

  void unpack(const std::byte* packed, std::int8_t* plain) const override {
    std::vector<std::int8_t> repeated(depth_ * pixels_ * columns_);
    panels_.unpack(packed, repeated.data());
    for (std::int64_t k = 0; k < depth_; ++k) {
      std::copy_n(&repeated[k * pixels_ * columns_], columns_, plain + k * columns_);
    }
  }

 private:
  PanelLayout panels_;
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t pixels_;
};

class RunLayout final : public WeightLayout {
 public:
  explicit RunLayout(const Problem& p)
      : depth_(p.depth()),
        columns_(p.out_channels),
        run_(NarrowBlocking::run_of(p)),
        run_room_(round_up(run_, NarrowBlocking::kRunStep)) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override {
    return dynamic_cast<const RunLayout*>(&other) != nullptr;
  }
  [[nodiscard]] std::string description() const override { return "runs " + std::to_string(run_); }
  [[nodiscard]] std::size_t bytes() const override { return place_of(0, columns_); }

  void pack(const Executor& /*executor*/, const std::int8_t* plain,
            std::byte* packed) const override {
    std::memset(packed, 0, bytes());
    for (std::int64_t i = 0; i < depth_ * columns_; ++i) {
      packed[place_of(i / columns_, i % columns_)] = static_cast<std::byte>(plain[i]);
    }
  }

  void unpack(const std::byte* packed, std::int8_t* plain) const override {
    for (std::int64_t i = 0; i < depth_ * columns_; ++i) {
      plain[i] = static_cast<std::int8_t>(packed[place_of(i / columns_, i % columns_)]);
    }
  }

 private:
  [[nodiscard]] std::int64_t place_of(std::int64_t k, std::int64_t column) const {
    return (column * depth_ + k) / run_ * run_room_ + k % run_;
  }

  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t run_;
  std::int64_t run_room_;
};

}  // namespace

std::shared_ptr<const WeightLayout> fold_layout(const Problem& problem) {
  return std::make_shared<FoldLayout>(problem);
}

std::shared_ptr<const WeightLayout> run_layout(const Problem& problem) {
  return std::make_shared<RunLayout>(problem);
}

}  // namespace qfuse::detail
