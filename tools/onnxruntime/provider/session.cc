#include "tools/onnxruntime/provider/session.h"

#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>
#include <vector>

#include "qfuse/limits.h"
#include "tools/onnxruntime/provider/graph/partition.h"
#include "tools/onnxruntime/provider/units/rules.h"

namespace qfuse::ort {
namespace {

constexpr int kReportVersion = 1;

// glibc keeps the holes that freed weights leave, which would count as the session's memory.
void trim_heap() {
#if defined(__GLIBC__)
  ::malloc_trim(0);
#endif
}

void append_to_report(const std::string& path, const Claims& claims,
                      const std::vector<std::string>& reasons) {
  nlohmann::json nodes = nlohmann::json::array();
  for (const Node& node : claims.graph.nodes()) {
    if (node.is_assigned) continue;
    const std::size_t position = claims.graph.position(node);
    nodes.push_back({{"name", node.name},
                     {"op", node.op},
                     {"index", node.id},
                     {"taken", claims.is_taken[position] != 0},
                     {"reason", reasons[position]}});
  }
  const nlohmann::json line{{"version", kReportVersion}, {"nodes", std::move(nodes)}};
  std::ofstream(path, std::ios::app)
      << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

}  // namespace

struct Session::FusedNode : OrtNodeComputeInfo {
  FusedNode(Session& of_session, Program of_program)
      : OrtNodeComputeInfo{}, session(of_session), program(std::move(of_program)) {
    ort_version_supported = kApiVersion;
    CreateState = [](OrtNodeComputeInfo* info, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      // By now ONNX Runtime has freed its copy of the weights.
      if (!std::exchange(static_cast<FusedNode*>(info)->session.has_trimmed_, true)) trim_heap();
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* info, void*, OrtKernelContext* context) {
      auto& self = *static_cast<FusedNode*>(info);
      return to_status(self.session.api_, [&] { self.session.run(self.program, context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  Session& session;
  Program program;
};

Session::Settings::Settings(const OrtApi& api, const OrtSessionOptions* options) {
  OrtKeyValuePairs* entries = nullptr;
  check(api, api.GetSessionOptionsConfigEntries(options, &entries));
  const std::unique_ptr<OrtKeyValuePairs, decltype(api.ReleaseKeyValuePairs)> owner(
      entries, api.ReleaseKeyValuePairs);
  const auto entry = [&](const char* name, const char* absent) {
    const char* value = api.GetKeyValue(entries, name);
    return std::string(value != nullptr ? value : absent);
  };
  threads = parse_threads("qfuse.threads", entry("qfuse.threads", "0"));
  expected_threads = parse_threads("qfuse.expected_threads", entry("qfuse.expected_threads", "0"));
  if (entry("session.qdq_matmulnbits_accuracy_level", "4") != "4") accuracy_level = 0;
  const std::string lowers = entry("qfuse.int8_input_for_blocks", "0");
  if (lowers != "0" && lowers != "1")
    throw std::invalid_argument("qfuse.int8_input_for_blocks is '" + lowers + "', expected 0 or 1");
  int8_input_for_blocks = lowers == "1";
  trace_file = entry("qfuse.trace_file", "");
  report_file = entry("qfuse.report_file", "");
  if (!report_file.empty() && !std::ofstream(report_file, std::ios::app)) {
    throw std::invalid_argument("qfuse.report_file is '" + report_file +
                                "', expected a file that can be written");
  }
}

Session::Session(const OrtApi& api, const OrtSessionOptions* options)
    : OrtEp{},
      api_(api),
      settings_(api, options),
      pool_size_(settings_.threads > 0 ? settings_.threads : settings_.expected_threads,
                 settings_.threads > 0),
      context_({.threads = limits::kMaxThreads,
                .threading = Threading::kHostCallback,
                .parallel_for = &Call::parallel_for,
                .trace_file = settings_.trace_file,
                .pool_size = [this] {
                  return Call::current() ? Call::current()->threads : pool_size_.last_known();
                }}) {
  OrtMemoryInfo* memory = nullptr;
  check(api, api.CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  memory_.reset(memory, api.ReleaseMemoryInfo);

  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* ep, const OrtGraph* graph, OrtEpGraphSupportInfo* claimed) noexcept {
    auto& self = *static_cast<Session*>(ep);
    return to_status(self.api_, [&] { self.claim(graph, claimed); });
  };
  Compile = [](OrtEp* ep, const OrtGraph** parts, const OrtNode** fused_nodes, std::size_t count,
               OrtNodeComputeInfo** infos, OrtNode**) noexcept {
    auto& self = *static_cast<Session*>(ep);
    return to_status(self.api_, [&] {
      for (std::size_t i = 0; i < count; ++i) infos[i] = self.compile(parts[i], fused_nodes[i]);
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** infos, std::size_t count) noexcept {
    for (std::size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(infos[i]);
  };
}

void Session::claim(const OrtGraph* offered, OrtEpGraphSupportInfo* claimed) {
  claimed_.clear();
  const Graph graph(api_, offered);
  Claims claims(graph, context_);
  claims.accuracy_level = settings_.accuracy_level;
  claims.int8_input_for_blocks = settings_.int8_input_for_blocks;
  Choice choice = choose_units(claims);
  if (!settings_.report_file.empty())
    append_to_report(settings_.report_file, claims, choice.reasons);
  for (std::vector<Unit>& units : partition(graph, std::move(choice.units))) {
    std::vector<const OrtNode*> handles;
    std::size_t least_id = std::numeric_limits<std::size_t>::max();
    for (const Unit& unit : units) {
      for (const std::size_t position : unit.nodes) {
        handles.push_back(graph.nodes()[position].handle);
        least_id = std::min(least_id, graph.nodes()[position].id);
      }
    }
    const OrtNodeFusionOptions options{.ort_version_supported = kApiVersion,
                                       .drop_constant_initializers = true};
    check(api_, api_.GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(claimed, handles.data(),
                                                                   handles.size(), &options));
    claimed_.try_emplace(least_id, graph, std::move(units));
  }
}

OrtNodeComputeInfo* Session::compile(const OrtGraph* part, const OrtNode* fused_node) {
  auto found = claimed_.extract(std::ranges::min(Graph(api_, part).nodes(), {}, &Node::id).id);
  if (found.empty())
    throw std::logic_error("ONNX Runtime fused other nodes than qfuse had claimed");
  found.mapped().bind(input_names(api_, fused_node), output_names(api_, fused_node));
  return new FusedNode(*this, std::move(found.mapped()));
}

void Session::run(const Program& program, OrtKernelContext* kernel_context) {
  Call call(api_, kernel_context);
  call.threads = pool_size_.for_this_call();
  const std::unique_ptr<OrtAllocator, decltype(api_.ReleaseAllocator)> allocator(
      call.allocator(memory_.get()), api_.ReleaseAllocator);
  program.run(call, allocator.get());
}

}  // namespace qfuse::ort
