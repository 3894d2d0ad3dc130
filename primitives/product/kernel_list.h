// Every kernel of convolution and matmul, a line each. The argument names a KernelRow that the
// kernel's own folder defines. Among equal costs, the earlier line wins.

QFUSE_KERNEL(kOneDnnMatMul)
QFUSE_KERNEL(kOneDnnConvolution)
QFUSE_KERNEL(kDepthwise)
QFUSE_KERNEL(kGemmPacked)
QFUSE_KERNEL(kGemmWidened)
QFUSE_KERNEL(kGemmInnerSums)
QFUSE_KERNEL(kGemmBytes)
QFUSE_KERNEL(kGemmColumns)
QFUSE_KERNEL(kWinograd)
QFUSE_KERNEL(kNarrowFolds)
QFUSE_KERNEL(kNarrowRuns)
QFUSE_KERNEL(kDepthwiseDirect)
QFUSE_KERNEL(kWinogradVnni)
QFUSE_KERNEL(kBlocks)
QFUSE_KERNEL(kOneDnnBlocks)
QFUSE_KERNEL(kOneDnnDeconvolution)
