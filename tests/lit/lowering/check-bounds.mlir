// RUN: attile-opt %s -tile-check-bounds | FileCheck %s

!view = !tile.view<2 x f32>

// CHECK-LABEL: @each_axis
// CHECK:         tile.assert bounds %{{.*}}, "index {} is outside axis 0 of x
// CHECK:         tile.assert bounds %{{.*}}, "index {} is outside axis 1 of x
// CHECK:         tile.load
tile.launch @each_axis(%x: !view {tile.name = "x"}, %i: i32, %n: i32) {
  %0 = tile.load %x[%i, %i to %n] : !view -> tensor<8xf32>
}

// CHECK-LABEL: @slice_is_folded
// CHECK-SAME:    (%[[X:[^:]*]]:
// CHECK-NOT:     tile.slice
// CHECK:         tile.assert bounds %{{.*}}, "the slice {}:{} is outside axis 0 of x
// CHECK-NOT:     tile.slice
// CHECK:         tile.load %[[X]][
tile.launch @slice_is_folded(%x: !view {tile.name = "x"}, %i: i32, %n: i32) {
  %part = tile.slice %x axis 0 [%i, %n] : !view
  %0 = tile.load %part[%i to %n, %i] : !view -> tensor<8xf32>
}

// An index that is outside the slice moves outside the tensor.
// CHECK-LABEL: @gather_through_a_slice
// CHECK-SAME:    (%[[X:[^:]*]]:
// CHECK:         %[[OUTSIDE:.*]] = arith.constant dense<-1>
// CHECK:         %[[INDEX:.*]] = arith.select %{{.*}}, %{{.*}}, %[[OUTSIDE]]
// CHECK:         tile.gather %[[X]][%[[INDEX]]]
tile.launch @gather_through_a_slice(%x: !tile.view<1 x f32>, %i: i32, %n: i32) {
  %part = tile.slice %x axis 0 [%i, %n] : !tile.view<1 x f32>
  %index = tile.iota : tensor<8xi32>
  %valid = arith.constant dense<true> : tensor<8xi1>
  %0 = tile.gather %part[%index] where %valid : (!tile.view<1 x f32>, tensor<8xi1>, tensor<8xi32>) -> tensor<8xf32>
}
