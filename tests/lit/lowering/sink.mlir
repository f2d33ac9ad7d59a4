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
