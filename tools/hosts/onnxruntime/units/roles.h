#pragma once

#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {

/// Gives ONNX Runtime back the units whose Unit::Role is not met, and says why.
void drop_stray_units(Claims& claims, Choice& choice);

}  // namespace qfuse::ort
