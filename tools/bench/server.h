#pragma once

namespace qfuse::bench {

/// Answers compare.py's requests on standard input until it ends. comparison/protocol.py describes
/// them.
void serve();

}  // namespace qfuse::bench
