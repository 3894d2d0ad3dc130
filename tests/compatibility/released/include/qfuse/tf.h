#pragma once

// All of TensorFlow's ops.

#include "qfuse/error.h"
#include "qfuse/tf/concat.h"
#include "qfuse/tf/convolution.h"
#include "qfuse/tf/matmul.h"
#include "qfuse/tf/pooling.h"
#include "qfuse/tf/quantize.h"
#include "qfuse/tf/relu.h"
#include "qfuse/tf/requantize.h"
#include "qfuse/tf/types.h"
#include "qfuse/tf/uniform.h"
