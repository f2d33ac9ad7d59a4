// attile-opt: runs passes on tile IR and scheduled IR, for tests and study.

#include "dialect/Host.h"
#include "dialect/Sched.h"
#include "lowering/Pipelines.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<attile::host::HostDialect, attile::tile::TileDialect,
                  attile::sched::SchedDialect>();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  attile::lowering::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "attile's optimiser\n", registry));
}
