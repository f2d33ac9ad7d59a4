// RUN: attile-opt %s -tile-expand-hidden -canonicalize | FileCheck %s

!index = tensor<8xi32>

// CHECK-LABEL: @ends_of_an_interval
// CHECK-DAG:     %[[TRUE:.*]] = arith.constant true
// CHECK-DAG:     %[[FALSE:.*]] = arith.constant false
// CHECK:         tile.print "{} {}"(%[[TRUE]], %[[FALSE]] :
tile.launch @ends_of_an_interval() {
  %index = tile.iota : !index
  %seven = arith.constant dense<7> : !index
  %none = arith.cmpi sgt, %index, %seven : !index
  %last = arith.cmpi sge, %index, %seven : !index
  %0 = tile.hidden %none : tensor<8xi1>
  %1 = tile.hidden %last : tensor<8xi1>
  tile.print "{} {}"(%0, %1 : i1, i1)
}

// CHECK-LABEL: @builds_no_tile
// CHECK-NOT:     tensor
// CHECK:         arith.cmpi
// CHECK-NOT:     tensor
// CHECK:         tile.print
tile.launch @builds_no_tile(%n: i32) {
  %index = tile.iota : !index
  %stop = tile.splat %n : i32 -> !index
  %keep = arith.cmpi slt, %index, %stop : !index
  %0 = tile.hidden %keep : tensor<8xi1>
  tile.print "{}"(%0 : i1)
}

// The sum wraps, so all but its first element are negative.
// CHECK-LABEL: @may_overflow
// CHECK:         %[[FALSE:.*]] = arith.constant false
// CHECK:         tile.print "{}"(%[[FALSE]] :
tile.launch @may_overflow() {
  %index = tile.iota : !index
  %zero = arith.constant dense<0> : !index
  %largest = arith.constant dense<2147483647> : !index
  %wrapped = arith.addi %index, %largest : !index
  %keep = arith.cmpi slt, %wrapped, %zero : !index
  %0 = tile.hidden %keep : tensor<8xi1>
  tile.print "{}"(%0 : i1)
}

// CHECK-LABEL: @promised_bounds
// CHECK-SAME:    %[[LOW:[^:]*]]: i32, %{{[^:]*}}: i32)
// CHECK:         %[[LOADED:.*]] = tile.load
// CHECK-NOT:     tile.bounded
// CHECK:         arith.cmpi sge, %[[LOW]]
// CHECK:         tile.print "{} {}"(%{{.*}}, %[[LOADED]] :
tile.launch @promised_bounds(%x: !tile.view<1 x i32>, %n: i32, %low: i32, %high: i32) {
  %loaded = tile.load %x[%n to %n] : !tile.view<1 x i32> -> !index
  %ids = tile.bounded %loaded from %low to %high : !index, i32
  %zero = arith.constant dense<0> : !index
  %keep = arith.cmpi slt, %ids, %zero : !index
  %0 = tile.hidden %keep : tensor<8xi1>
  tile.print "{} {}"(%0, %ids : i1, !index)
}
