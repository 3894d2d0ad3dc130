#pragma once

/// Marks what the shared library exports. Everything else is hidden.
#if defined(__GNUC__)
#define QFUSE_API __attribute__((visibility("default")))
/// Marks a C++ struct that has grown. It changes the symbols of the functions that take or return
/// the struct, so that a binary built with the shorter one can never reach them.
#define QFUSE_LAYOUT(tag) __attribute__((abi_tag(tag)))
#else
#define QFUSE_API
#define QFUSE_LAYOUT(tag)
#endif
