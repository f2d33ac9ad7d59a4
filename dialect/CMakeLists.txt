attile_layer(attile-dialect MLIR
  SOURCES
    HostDialect.cpp
    Layout.cpp
    SchedDialect.cpp
    SchedVerifiers.cpp
    TileDialect.cpp
    TileFolders.cpp
    TileVerifiers.cpp
    Views.cpp
  USES MLIRArithDialect MLIRFunctionInterfaces MLIRMathDialect MLIRSCFDialect)

# Generates the declarations and the definitions of one part of a dialect.
function(attile_generate source stem generator)
  attile_tablegen(attile-dialect ${source} ${stem}.h.inc -gen-${generator}-decls ${ARGN})
  attile_tablegen(attile-dialect ${source} ${stem}.cpp.inc -gen-${generator}-defs ${ARGN})
endfunction()

attile_generate(TileBase.td TileDialect dialect)
attile_generate(TileBase.td TileEnums enum)
attile_generate(TileBase.td TileTypes typedef)
attile_generate(TileBase.td TileInterfaces op-interface)
attile_generate(TileOps.td TileOps op)

attile_generate(SchedOps.td SchedDialect dialect -dialect=sched)
attile_generate(SchedEnums.td SchedEnums enum)
attile_generate(SchedOps.td SchedAttrs attrdef -attrdefs-dialect=sched)
attile_generate(SchedOps.td SchedTypes typedef -typedefs-dialect=sched)
attile_generate(SchedOps.td SchedOps op)

attile_generate(HostOps.td HostDialect dialect -dialect=host)
attile_generate(HostOps.td HostOps op)
