#include "tools/hosts/onnxruntime/fusion_trial.h"

#include <cstddef>
#include <string_view>

namespace qfuse::ort {
namespace {

using namespace std::string_view_literals;

// y = Erf(x) on uint8, in opset 9. ONNX Runtime has no kernel for that, so a session that does not
// fuse it fails before it gets to saving.
constexpr std::string_view kTrialModel =
    "\010\007\072\046\012\013\012\001x\022\001y\042\003Erf\022\001"
    "gZ\011\012\001x\022\004\012\002\010\002b\011\012\001y\022\004\012\002\010\002B\004\012\000\020\011"sv;

struct TrialProvider : OrtEp {
  explicit TrialProvider(const OrtApi& of_api) : OrtEp{}, api(of_api) {
    ort_version_supported = node.ort_version_supported = kApiVersion;
    node.CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void**) -> OrtStatus* {
      return nullptr;
    };
    node.Compute = [](OrtNodeComputeInfo*, void*, OrtKernelContext*) -> OrtStatus* {
      return nullptr;
    };
    node.ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    GetName = [](const OrtEp*) noexcept { return kProviderName; };
    GetCapability = [](OrtEp* ep, const OrtGraph* graph, OrtEpGraphSupportInfo* claimed) noexcept {
      const OrtApi& ort = static_cast<TrialProvider*>(ep)->api;
      const OrtNode* only = nullptr;
      OrtStatus* const status = ort.Graph_GetNodes(graph, &only, 1);
      if (status != nullptr) return status;
      return ort.GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(claimed, &only, 1, nullptr);
    };
    Compile = [](OrtEp* ep, const OrtGraph**, const OrtNode**, std::size_t,
                 OrtNodeComputeInfo** infos, OrtNode**) noexcept -> OrtStatus* {
      static_cast<TrialProvider*>(ep)->has_fused = true;
      *infos = &static_cast<TrialProvider*>(ep)->node;
      return nullptr;
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, std::size_t) noexcept {};
  }

  const OrtApi& api;
  OrtNodeComputeInfo node{};
  bool is_in_use = false;
  bool has_fused = false;
};

thread_local TrialProvider* trial = nullptr;

bool opens_trial_model(const OrtApi& api, const OrtEnv* environment,
                       const OrtSessionOptions* options, TrialProvider& provider) {
  OrtSession* session = nullptr;
  trial = &provider;
  const Owned<OrtStatus> failure(api.CreateSessionFromArray(environment, kTrialModel.data(),
                                                            kTrialModel.size(), options, &session),
                                 api.ReleaseStatus);
  api.ReleaseSession(session);
  trial = nullptr;
  return failure == nullptr;
}

}  // namespace

bool may_fuse_nodes(const OrtApi& api, const OrtEpDevice* device,
                    const OrtSessionOptions* options) {
  // A process has one environment, so this is a further reference to the host's.
  const Owned<OrtEnv> environment = own(api, api.ReleaseEnv, [&](auto** made) {
    return api.CreateEnv(ORT_LOGGING_LEVEL_FATAL, "qfuse", made);
  });
  const Owned<OrtSessionOptions> quiet = clone(api, options);
  check(api, api.SetSessionLogSeverityLevel(quiet.get(), ORT_LOGGING_LEVEL_FATAL));
  check(api, api.DisableProfiling(quiet.get()));
  check(api, api.SetIntraOpNumThreads(quiet.get(), 1));
  check(api, api.SetSessionExecutionMode(quiet.get(), ORT_SEQUENTIAL));
  TrialProvider provider(api);
  bool opens = opens_trial_model(api, environment.get(), quiet.get(), provider);
  // A provider that was asked for by name is not part of the options.
  if (!provider.is_in_use) {
    api.ReleaseStatus(api.SessionOptionsAppendExecutionProvider_V2(
        quiet.get(), environment.get(), &device, 1, nullptr, nullptr, 0));
    opens = opens_trial_model(api, environment.get(), quiet.get(), provider);
  }
  return opens || !provider.has_fused;
}

OrtEp* provider_for_trial() {
  if (trial != nullptr) trial->is_in_use = true;
  return trial;
}

bool is_provider_for_trial(const OrtEp* provider) { return provider == trial; }

}  // namespace qfuse::ort
