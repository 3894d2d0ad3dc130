target_sources(qfuse PRIVATE
  byte_matrix.cc
  call.cc
  depthwise.cc
  epilogue.cc
  gemm.cc
  gemm_blocking.cc
  onednn_kernel.cc
  onednn_problem.cc
  onednn_staging.cc
  onednn_weights.cc
  panel_layout.cc
  problem.cc
  product.cc
  route.cc
  scaling.cc
  weight_facts.cc)
