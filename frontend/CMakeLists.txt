file(READ prelude.tile prelude)
file(CONFIGURE OUTPUT prelude.tile.inc CONTENT "R\"tile(@prelude@)tile\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS prelude.tile)

attile_layer(attile-frontend MLIR UNITY
  SOURCES
    Accesses.cpp
    Builtins.cpp
    Calls.cpp
    Coercions.cpp
    Control.cpp
    DeadCode.cpp
    Derivatives.cpp
    Diagnostics.cpp
    Elementwise.cpp
    Emitter.cpp
    Expressions.cpp
    Grids.cpp
    Launches.cpp
    Lexer.cpp
    Members.cpp
    Modules.cpp
    Numbers.cpp
    Objects.cpp
    ParseExpressions.cpp
    ParseStatements.cpp
    PrintLog.cpp
    Ranges.cpp
    Specialize.cpp
    Statements.cpp
    Summaries.cpp
    Tensors.cpp
    Tiles.cpp
    Tracer.cpp
  USES attile-dialect attile-runtime)
