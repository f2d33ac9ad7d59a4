attile_layer(attile-plan MLIR
  SOURCES Translate.cpp
  USES attile-dialect attile-runtime)
