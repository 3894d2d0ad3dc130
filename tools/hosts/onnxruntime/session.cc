#include "tools/hosts/onnxruntime/session.h"

#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "qfuse/limits.h"
#include "tools/hosts/onnxruntime/fusion_trial.h"
#include "tools/hosts/onnxruntime/graph/partition.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

constexpr int kReportVersion = 1;

// glibc keeps the holes that freed weights leave, which would count as the session's memory.
void trim_heap() {
#if defined(__GLIBC__)
  ::malloc_trim(0);
#endif
}

// ONNX Runtime lends no pool while a session is made, so the warm-up has threads of its own.
void run_on_new_threads(int count, void (*task)(void*, int), void* data) {
  std::vector<std::jthread> threads;
  for (int index = 1; index < count; ++index) threads.emplace_back(task, data, index);
  task(data, 0);
}

Context make_context(ContextOptions options, const PoolSize& pool) {
  const auto is_warming = std::make_shared<bool>(true);
  options.threads = limits::kMaxThreads;
  options.threading = Threading::kHostCallback;
  options.parallel_for = [is_warming](int count, void (*task)(void*, int), void* data) {
    (*is_warming ? run_on_new_threads : Call::parallel_for)(count, task, data);
  };
  options.pool_size = [&pool] {
    return Call::current() ? Call::current()->threads : pool.last_known();
  };
  const Context context(options);
  *is_warming = false;
  return context;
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
      static_cast<FusedNode*>(info)->session.finish_opening();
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

Session::Session(const OrtApi& api, const OrtEpDevice* device, const OrtSessionOptions* options,
                 const OrtLogger* logger)
    : OrtEp{},
      api_(api),
      logger_(logger),
      settings_(api, options),
      pool_size_(settings_.threads > 0 ? settings_.threads : settings_.expected_threads,
                 settings_.threads > 0),
      context_(make_context(settings_.context, pool_size_)),
      memory_(cpu_memory(api)),
      device_(device),
      options_(clone(api, options)),
      supplied_(std::in_place, api, options) {
  for (const std::string& name : settings_.unknown)
    warn(name + " is no setting of qfuse's, and is ignored");
  // The first session has no weight file yet.
  const bool expects_weights = std::ifstream(settings_.context.weight_file).is_open();
  for (const std::string& report : {context_.tuning_report(), context_.warmup_report(),
                                    expects_weights ? context_.weight_file_report() : ""}) {
    if (report.find(" is not used: ") != std::string::npos) warn(report);
  }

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

Session::~Session() {
  try {
    if (!settings_.totals_file.empty()) context_.write_totals(settings_.totals_file);
  } catch (const Error&) {
    return;  // The path was tried when the session was made, and its logger is gone by now.
  }
}

void Session::finish_opening() noexcept {
  if (std::exchange(is_open_, true)) return;
  supplied_.reset();
  options_.reset();
  layers_.clear();
  try {
    const std::string& path = settings_.context.weight_file;
    if (!path.empty() && context_.cache_stats().packs > 0) context_.save_weights(path);
  } catch (const Error& error) {
    warn(error.what());
  }
  trim_heap();
}

void Session::warn(const std::string& message) const {
  api_.ReleaseStatus(api_.Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_WARNING, message.c_str(),
                                            "qfuse", 0, "session"));
}

bool Session::may_fuse() {
  if (may_fuse_) return *may_fuse_;
  may_fuse_ = !settings_.saves_context_model && may_fuse_nodes(api_, device_, options_.get());
  if (*may_fuse_) return true;
  warn(
      "qfuse takes no node of this session, since ONNX Runtime cannot save a model with fused "
      "nodes. A session that opens the saved model runs on qfuse.");
  return false;
}

void Session::claim(const OrtGraph* offered, OrtEpGraphSupportInfo* claimed) {
  claimed_.clear();
  const Graph graph(api_, offered,
                    [&](const std::string& name) { return supplied_->contains(name); });
  Claims claims(graph, context_, layers_);
  claims.accuracy_level = settings_.accuracy_level;
  claims.int8_input_for_blocks = settings_.int8_input_for_blocks;
  claims.per_token = settings_.per_token;
  Choice choice = choose_units(claims);
  std::vector<Region> regions = partition(graph, std::move(choice.units));
  const auto give_up = [&](std::size_t kept, const char* reason) {
    for (; regions.size() > kept; regions.pop_back()) {
      for (const Unit& unit : regions.back()) {
        for (const std::size_t position : unit.nodes) {
          claims.is_taken[position] = false;
          choice.reasons[position] = reason;
        }
      }
    }
  };
  give_up(put_worthwhile_first(graph, regions),
          "it has too little work to repay opening one more fused node in so large a graph");
  if (!regions.empty() && !may_fuse()) give_up(0, "the session saves its model");
  std::erase_if(layers_, [](const auto& entry) { return entry.second.is_only_copy(); });
  if (!settings_.report_file.empty())
    append_to_report(settings_.report_file, claims, choice.reasons);
  const std::vector<Layout> borders = layouts_between_regions(claims);
  for (Region& units : regions) {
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
    claimed_.try_emplace(least_id, graph, std::move(units), borders);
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
  Call call(api_, kernel_context, context_);
  call.threads = pool_size_.for_this_call();
  const auto run = [&] { program.run(call, memory_.get()); };
  call.threads > 1 && program.repays_a_team() ? context_.hold_threads(std::cref(run)) : run();
}

}  // namespace qfuse::ort
