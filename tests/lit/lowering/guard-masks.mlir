// RUN: attile-opt %s -tile-guard-masks -canonicalize | FileCheck %s

!tile = tensor<8x8xf32>
!row = tensor<8xf32>
!mask = tensor<8x8xi1>
!view = !tile.view<2 x f32>

// A scale that is not positive must not reach the -inf.
// CHECK-LABEL: @step
// CHECK-DAG:     %[[HIDDEN:.*]] = arith.constant dense<0xFF800000>
// CHECK-DAG:     %[[SCORES:.*]] = tile.load
// CHECK:         %[[GUARDED:[^ :]*]]{{.*}} = scf.if
// CHECK-NEXT:      scf.yield %[[SCORES]]
// CHECK-NEXT:    } else {
// CHECK:           %[[POSITIVE:.*]] = arith.cmpf ogt
// CHECK:           %[[SCALED:[^ :]*]]{{.*}} = scf.if %[[POSITIVE]]
// CHECK-NEXT:        scf.yield %[[SCORES]]
// CHECK:             arith.mulf %[[SCORES]]
// CHECK:           arith.select %{{.*}}, %[[SCALED]]{{[^ ]*}}, %[[HIDDEN]]
// CHECK:         tile.softmax_step %[[GUARDED]]{{[^ ]*}}, %{{[^ ]*}}, %{{[^ ]*}} scale
tile.launch @step(%x: !view, %n: i32, %scale: f32, %seen: i1) {
  %scores = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %zero = arith.constant dense<0.0> : !row
  %keep = tile.splat %seen : i1 -> !mask
  %step:3 = tile.softmax_step %scores, %zero, %zero keep %keep scale %scale limit 40
      : (!tile, !row, !row, !mask, f32) -> (!tile, !row, !row)
  tile.print "{}"(%step#0 : !tile)
}

// CHECK-LABEL: @only_a_choice_in_a_loop
// CHECK-SAME:    %[[SEEN:[^:]*]]: i1
// CHECK-NOT:     scf.if
// CHECK:         arith.select
// CHECK:         scf.for
// CHECK:           scf.if %[[SEEN]]
// CHECK:           } else {
// CHECK-NEXT:        arith.select
tile.launch @only_a_choice_in_a_loop(%x: !view, %n: i32, %stop: i32, %seen: i1) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %zero = arith.constant dense<0.0> : !tile
  %keep = tile.splat %seen : i1 -> !mask
  %once = arith.select %keep, %a, %zero : !mask, !tile
  scf.for %i = %n to %stop step %n : i32 {
    %often = arith.select %keep, %once, %zero : !mask, !tile
    tile.print "{}"(%often : !tile)
  }
}
