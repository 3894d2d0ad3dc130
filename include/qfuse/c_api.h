#pragma once

/// qfuse for C99, and for C++ without exceptions. Each function does what its namesake in the C++
/// headers does, and those give the types, shapes and arithmetic.
///
/// - A function that can fail returns a status and takes `error` last, which may be NULL.
/// - A struct that starts with `struct_size` may grow. Zero it and set that field to its `sizeof`.
///   Zero is the default of every other field, and NULL `options` means all defaults. Fields named
///   `reserved` must stay 0.
/// - Arguments are borrowed for the call alone, but for a context's callbacks and their user data,
///   and the buffer of a weight file.
/// - Threads may share any handle, and handles may be destroyed in any order. Destroying NULL does
///   nothing. A function that makes a handle stores NULL if it fails.
/// - Enumerations are int32_t, so that neither their size nor a stray value is up to the compiler.

#include "qfuse/c/attention.h"
#include "qfuse/c/context.h"
#include "qfuse/c/elementwise.h"
#include "qfuse/c/floats.h"
#include "qfuse/c/options.h"
#include "qfuse/c/products.h"
#include "qfuse/c/quantize_weights.h"
#include "qfuse/c/tensor.h"
#include "qfuse/c/tf.h"
#include "qfuse/c/weight_file.h"
