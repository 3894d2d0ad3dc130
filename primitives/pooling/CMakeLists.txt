target_sources(qfuse PRIVATE by_lines.cc by_pixels.cc by_windows.cc kernels.cc pooling.cc routes.cc
  whole_images.cc)
