// RUN: attile-opt %s -tile-guard-terms -canonicalize | FileCheck %s

!tile = tensor<8x8xf32>
!index = tensor<8x8xi32>
!mask = tensor<8x8xi1>
!line = !tile.view<1 x f32>

// CHECK-LABEL: @the_branch_goes_on_to_the_scores
// CHECK-SAME:    %[[SEEN:[^:]*]]: i1
// CHECK:         %[[ALL:.*]] = arith.constant dense<true>
// CHECK:         %[[SCORES:.*]] = tile.dot
// CHECK:         scf.if %[[SEEN]]
// CHECK:           %[[TERM:.*]] = tile.gather {{.*}} where %[[ALL]] {term}
// CHECK-NEXT:      arith.addf %[[SCORES]], %[[TERM]]
// CHECK:         } else {
// CHECK:           tile.gather {{.*}} {term}
// CHECK-NEXT:      arith.addf
tile.launch @the_branch_goes_on_to_the_scores(%x: !line, %n: i32, %stop: i32, %seen: i1) {
  %a = arith.constant dense<1.0> : !tile
  %keep = tile.splat %seen : i1 -> !mask
  scf.for %i = %n to %stop step %n : i32 {
    %index = tile.splat %i : i32 -> !index
    %term = tile.gather %x[%index] where %keep : (!line, !mask, !index) -> !tile
    %scores = tile.dot %a, %a : !tile, !tile -> !tile
    %sum = arith.addf %scores, %term : !tile
    tile.print "{}"(%sum : !tile)
  }
}

// CHECK-LABEL: @a_range_is_loaded_before_the_branch
// CHECK:         %[[ROW:.*]] = tile.load {{.*}} -> tensor<8xf32>
// CHECK:         scf.if
// CHECK-NOT:       tile.gather
// CHECK:         } else {
// CHECK:           tile.gather
tile.launch @a_range_is_loaded_before_the_branch(%x: !line, %n: i32, %stop: i32, %seen: i1) {
  %a = arith.constant dense<1.0> : !tile
  %keep = tile.splat %seen : i1 -> !mask
  %iota = tile.iota : tensor<8xi32>
  %row = tile.reshape %iota : tensor<8xi32> -> tensor<1x8xi32>
  %index = tile.broadcast %row : tensor<1x8xi32> -> !index
  scf.for %i = %n to %stop step %n : i32 {
    %term = tile.gather %x[%index] where %keep : (!line, !mask, !index) -> !tile
    %scores = tile.dot %a, %a : !tile, !tile -> !tile
    %sum = arith.addf %scores, %term : !tile
    tile.print "{}"(%sum : !tile)
  }
}
