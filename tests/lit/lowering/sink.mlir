// RUN: attile-opt %s -tile-sink | FileCheck %s

// CHECK-LABEL: @only_what_is_cheap_enters_a_loop
// CHECK:         arith.divui
// CHECK:         scf.for
// CHECK:           scf.if
// CHECK-NEXT:        arith.addi
tile.launch @only_what_is_cheap_enters_a_loop(%n: i32, %rare: i1) {
  %quotient = arith.divui %n, %n : i32
  %sum = arith.addi %n, %n : i32
  scf.for %i = %n to %n step %n : i32 {
    scf.if %rare {
      tile.print "{} {}"(%quotient, %sum : i32, i32)
    }
  }
}

// CHECK-LABEL: @each_branch_makes_its_own_mask
// CHECK-NOT:     arith.cmpi
// CHECK:         scf.if
// CHECK:           arith.cmpi
// CHECK:         scf.if
// CHECK:           arith.cmpi
tile.launch @each_branch_makes_its_own_mask(%n: i32, %m: i32, %rare: i1) {
  %a = tile.splat %n : i32 -> tensor<8x8xi32>
  %b = tile.splat %m : i32 -> tensor<8x8xi32>
  %keep = arith.cmpi slt, %a, %b : tensor<8x8xi32>
  scf.if %rare {
    tile.print "{}"(%keep : tensor<8x8xi1>)
  }
  scf.if %rare {
    tile.print "{}"(%keep : tensor<8x8xi1>)
  }
}
