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

// CHECK-LABEL: @a_mask_is_remade_though_another_is_made_from_it
// CHECK-NOT:     arith.cmpi
// CHECK:         scf.if
// CHECK:           arith.cmpi
// CHECK:         scf.if
// CHECK:           arith.cmpi
tile.launch @a_mask_is_remade_though_another_is_made_from_it(%n: i32, %c: i1, %d: i1) {
  %all = tile.splat %n : i32 -> tensor<4x4xi32>
  %line = tile.iota : tensor<4xi32>
  %row = tile.reshape %line : tensor<4xi32> -> tensor<1x4xi32>
  %rows = tile.broadcast %row : tensor<1x4xi32> -> tensor<4x4xi32>
  %mask = arith.cmpi slt, %rows, %all : tensor<4x4xi32>
  %sum = tile.cumsum %rows axis 1 : tensor<4x4xi32>
  %low = arith.trunci %sum : tensor<4x4xi32> to tensor<4x4xi1>
  %both = arith.andi %mask, %low : tensor<4x4xi1>
  scf.if %c {
    tile.print "{}"(%both : tensor<4x4xi1>)
  }
  scf.if %d {
    tile.print "{}"(%mask : tensor<4x4xi1>)
  }
}
