#pragma once

// The whole general API. TensorFlow's ops are in qfuse/tf.h.

#include "qfuse/activation.h"
#include "qfuse/add.h"
#include "qfuse/block_weights.h"
#include "qfuse/clip.h"
#include "qfuse/concat.h"
#include "qfuse/context.h"
#include "qfuse/convolution.h"
#include "qfuse/error.h"
#include "qfuse/info.h"
#include "qfuse/limits.h"
#include "qfuse/matmul.h"
#include "qfuse/plan.h"
#include "qfuse/pooling.h"
#include "qfuse/quantize.h"
#include "qfuse/range.h"
#include "qfuse/tensor.h"
#include "qfuse/trace.h"
#include "qfuse/window.h"
