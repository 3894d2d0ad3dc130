// What ONNX Runtime calls when the library is registered as an execution provider.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>

#include "qfuse/export.h"
#include "qfuse/info.h"
#include "tools/hosts/onnxruntime/fusion_trial.h"
#include "tools/hosts/onnxruntime/session.h"

namespace qfuse::ort {
namespace {

struct ProviderFactory : OrtEpFactory {
  explicit ProviderFactory(const OrtApi& of_api) : OrtEpFactory{}, api(of_api) {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "qfuse"; };
    GetVendorId = [](const OrtEpFactory*) noexcept -> std::uint32_t { return 0; };
    GetVersion = [](const OrtEpFactory*) noexcept { return version(); };
    GetSupportedDevices = offer_cpu;
    CreateEp = [](OrtEpFactory* factory, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, std::size_t, const OrtSessionOptions* options,
                  const OrtLogger* logger, OrtEp** ep) noexcept {
      return to_status(api_of(factory), [&] {
        const auto& self = *static_cast<ProviderFactory*>(factory);
        *ep = provider_for_trial();
        if (*ep == nullptr)
          *ep = std::make_unique<Session>(self.api, self.device, options, logger).release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* ep) noexcept {
      if (!is_provider_for_trial(ep)) delete static_cast<Session*>(ep);
    };

    // The tensors are in ONNX Runtime's own memory, so there is nothing to allocate or to copy.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept { return nothing(allocator); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return nothing(transfer);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

  static const OrtApi& api_of(OrtEpFactory* factory) {
    return static_cast<ProviderFactory*>(factory)->api;
  }

  template <typename Thing>
  static OrtStatus* nothing(Thing** result) {
    *result = nullptr;
    return nullptr;
  }

  static OrtStatus* offer_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                              std::size_t count, OrtEpDevice** offered, std::size_t room,
                              std::size_t* offered_count) noexcept {
    const OrtApi& ort = api_of(factory);
    *offered_count = 0;
    for (std::size_t i = 0; i < count && room > 0; ++i) {
      if (ort.HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
      OrtStatus* const status =
          ort.GetEpApi()->CreateEpDevice(factory, devices[i], nullptr, nullptr, offered);
      *offered_count = status == nullptr ? 1 : 0;
      static_cast<ProviderFactory*>(factory)->device = status == nullptr ? *offered : nullptr;
      return status;
    }
    return nullptr;
  }

  const OrtApi& api;
  const OrtEpDevice* device = nullptr;
};

// Earlier releases mix up the fused nodes of two subgraphs.
constexpr const char* kOldestRelease = "1.24.4";

}  // namespace
}  // namespace qfuse::ort

extern "C" QFUSE_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                                  const OrtLogger* /*logger*/,
                                                  OrtEpFactory** factories, std::size_t room,
                                                  std::size_t* count) {
  using namespace qfuse::ort;
  if (::strverscmp(base->GetVersionString(), kOldestRelease) < 0) {
    std::array<char, 128> message{};
    (void)std::snprintf(message.data(), message.size(),
                        "ONNX Runtime is %s, and qfuse needs %s or later", base->GetVersionString(),
                        kOldestRelease);
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.data());
  }
  const OrtApi& api = *base->GetApi(kApiVersion);
  return to_status(api, [&] {
    *count = room > 0 ? 1 : 0;
    if (room > 0) factories[0] = new ProviderFactory(api);
  });
}

extern "C" QFUSE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<qfuse::ort::ProviderFactory*>(factory);
  return nullptr;
}
