#include "qfuse/weight_file.h"

#include <algorithm>
#include <utility>

#include "lib/store/weight_archive.h"
#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/support/text_file.h"
#include "primitives/convolution/convolution_state.h"
#include "primitives/convolution/transposed.h"
#include "primitives/matmul/matmul_state.h"
#include "primitives/product/weights/saved.h"

namespace qfuse {
namespace detail {
namespace {

constexpr std::string_view kWeightFileOp = "weight_file";

std::shared_ptr<const WeightArchive> of_model(std::shared_ptr<const WeightArchive> archive,
                                              std::string_view model) {
  if (archive->model() != model) {
    fail("model", "is {}, but {} was saved for the model {}", in_quotes(model), archive->label(),
         in_quotes(archive->model()));
  }
  return archive;
}

const SavedOp& find_op(const WeightArchive& archive, std::string_view name, OpKind kind) {
  const auto has_name = [&](const SavedOp& op) {
    return (name.empty() || op.name == name) && op.kind != kSavedPart;
  };
  if (const auto count = std::ranges::count_if(archive.ops(), has_name); count != 1) {
    fail("name", "is {}, which names {} ops in {}; expected one", in_quotes(name),
         name.empty() ? 0 : count, archive.label());
  }
  const SavedOp& op = *std::ranges::find_if(archive.ops(), has_name);
  if (op.kind != saved_kind(kind)) {
    fail("name", "is {}, which names a {}; expected a {}", in_quotes(name), in_quotes(op.kind),
         saved_kind(kind));
  }
  return op;
}

std::vector<std::byte> bytes_of_op(const SavableOp& op) {
  return guarded(kWeightFileOp, [&] {
    std::vector<OpToSave> ops;
    op.save(ops);
    return WeightArchive::portable_bytes(std::move(ops));
  });
}

}  // namespace
}  // namespace detail

using detail::guarded;
using detail::kWeightFileOp;

WeightFile::WeightFile(const std::string& path, std::string_view model)
    : archive_(guarded(kWeightFileOp, [&] {
        return detail::of_model(detail::WeightArchive::map("path", path), model);
      })) {}

WeightFile::WeightFile(std::span<const std::byte> buffer, std::string_view model,
                       std::shared_ptr<const void> owner)
    : archive_(guarded(kWeightFileOp, [&] {
        if (buffer.data() == nullptr) detail::fail("buffer", "is null, expected a file's bytes");
        return detail::of_model(std::make_shared<const detail::WeightArchive>(
                                    "buffer", "the given memory", buffer, std::move(owner)),
                                model);
      })) {}

std::vector<std::byte> WeightFile::bytes_of(const MatMul& op) {
  return detail::bytes_of_op(*op.state_);
}

std::vector<std::byte> WeightFile::bytes_of(const Convolution& op) {
  return detail::bytes_of_op(*op.state_);
}

std::vector<std::byte> WeightFile::bytes_of(const TransposedConvolution& op) {
  return detail::bytes_of_op(detail::as_savable(*op.state_));
}

std::vector<SavedOpInfo> WeightFile::ops() const {
  return guarded(kWeightFileOp, [&] {
    std::vector<SavedOpInfo> infos;
    for (const detail::SavedOp& op : archive_->ops()) {
      using enum OpKind;
      for (const OpKind kind : {kMatMul, kConvolution, kTransposedConvolution}) {
        if (!op.name.empty() && op.kind == detail::saved_kind(kind))
          infos.push_back({op.name, kind});
      }
    }
    return infos;
  });
}

bool WeightFile::has_block_weights(std::string_view name) const {
  return guarded(kWeightFileOp, [&] {
    // Weights per channel are kept in blocks too, for input per block. Those have no scales.
    const auto& numbers = detail::find_op(*archive_, name, OpKind::kMatMul).numbers;
    if (numbers.contains("block_type")) return true;
    const auto scales = numbers.find("block_scales");
    return scales != numbers.end() &&
           scales->second != static_cast<int>(detail::BlockNumber::kNone);
  });
}

MatMul WeightFile::matmul(const Context& context, std::string_view name) const {
  return MatMul(guarded(kWeightFileOp, [&] {
    return detail::make_op<detail::MatMulState>(
        context, detail::Names{.op = "matmul"},
        archive_->share(detail::find_op(*archive_, name, OpKind::kMatMul)));
  }));
}

Convolution WeightFile::convolution(const Context& context, std::string_view name) const {
  return Convolution(guarded(kWeightFileOp, [&] {
    return detail::make_op<detail::ConvolutionState>(
        context, detail::Names{.op = "convolution"},
        archive_->share(detail::find_op(*archive_, name, OpKind::kConvolution)));
  }));
}

TransposedConvolution WeightFile::transposed_convolution(const Context& context,
                                                         std::string_view name) const {
  return TransposedConvolution(guarded(kWeightFileOp, [&] {
    return detail::load_transposed(
        context, *archive_, detail::find_op(*archive_, name, OpKind::kTransposedConvolution));
  }));
}

}  // namespace qfuse
