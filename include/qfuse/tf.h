#pragma once

// All of TensorFlow's ops.

#include "qfuse/error.h"
#include "qfuse/tf/convolution.h"
#include "qfuse/tf/matmul.h"
#include "qfuse/tf/types.h"
