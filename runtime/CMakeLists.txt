attile_layer(attile-runtime
  SOURCES Tensor.cpp
  USES fmt::fmt-header-only tl::expected)
