// RUN: attile-opt %s -tile-fuse | FileCheck %s

!tile = tensor<8x8xf32>
!row = tensor<8xf32>
!view = !tile.view<2 x f32>

// CHECK-LABEL: @running_sum
// CHECK:         iter_args(%[[ACC:.*]] = %
// CHECK-NEXT:      %[[SUM:.*]] = tile.dot %{{.*}}, %{{.*}}, %[[ACC]] :
// CHECK-NEXT:      scf.yield %[[SUM]]
tile.launch @running_sum(%x: !view, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %total = scf.for %i = %n to %n step %n iter_args(%acc = %a) -> !tile : i32 {
    %product = tile.dot %a, %a : !tile, !tile -> !tile
    %sum = arith.addf %acc, %product : !tile
    scf.yield %sum : !tile
  }
  tile.print "{}"(%total : !tile)
}

// CHECK-LABEL: @rescaled_sum
// CHECK:         %[[FADED:.*]] = arith.mulf
// CHECK-NEXT:    tile.dot %{{.*}}, %{{.*}}, %[[FADED]] :
tile.launch @rescaled_sum(%x: !view, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %total = scf.for %i = %n to %n step %n iter_args(%acc = %a) -> !tile : i32 {
    %faded = arith.mulf %acc, %a : !tile
    %product = tile.dot %a, %a : !tile, !tile -> !tile
    %sum = arith.addf %faded, %product : !tile
    scf.yield %sum : !tile
  }
  tile.print "{}"(%total : !tile)
}

// The dot would have to wait for the load.
// CHECK-LABEL: @bias_is_added_afterwards
// CHECK:         tile.dot %{{[^ ]*}}, %{{[^ ]*}} :
// CHECK-NEXT:    arith.addf
tile.launch @bias_is_added_afterwards(%x: !view, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %product = tile.dot %a, %a : !tile, !tile -> !tile
  %sum = arith.addf %product, %a : !tile
  tile.print "{}"(%sum : !tile)
}

// CHECK-LABEL: @scale_and_rounding
// CHECK-SAME:    %[[SCALE:[^:]*]]: f32
// CHECK-NOT:     arith.mulf
// CHECK:         tile.softmax_step {{.*}} scale %[[SCALE]] {{.*}} -> (tensor<8x8xbf16>,
// CHECK-NOT:     arith.truncf
tile.launch @scale_and_rounding(%x: !view, %n: i32, %scale: f32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %zero = arith.constant dense<0.0> : !row
  %factor = tile.splat %scale : f32 -> !tile
  %scores = arith.mulf %factor, %a : !tile
  %step:3 = tile.softmax_step %scores, %zero, %zero limit 40 : (!tile, !row, !row) -> (!tile, !row, !row)
  %rounded = arith.truncf %step#0 : !tile to tensor<8x8xbf16>
  tile.print "{}"(%rounded : tensor<8x8xbf16>)
}

// CHECK-LABEL: @weights_that_are_also_used_unrounded
// CHECK:         arith.truncf
tile.launch @weights_that_are_also_used_unrounded(%x: !view, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %zero = arith.constant dense<0.0> : !row
  %step:3 = tile.softmax_step %a, %zero, %zero limit 40 : (!tile, !row, !row) -> (!tile, !row, !row)
  %rounded = arith.truncf %step#0 : !tile to tensor<8x8xbf16>
  tile.print "{} {}"(%rounded, %step#0 : tensor<8x8xbf16>, !tile)
}

// CHECK-LABEL: @only_a_narrow_product_gets_the_fast_tanh
// CHECK:         math.tanh %{{[^ ]*}} fastmath<afn> :
// CHECK:         math.tanh %{{[^ ]*}} :
tile.launch @only_a_narrow_product_gets_the_fast_tanh(%x: !view, %n: i32) {
  %a = tile.load %x[%n to %n, %n to %n] : !view -> !tile
  %h = arith.truncf %a : !tile to tensor<8x8xf16>
  %narrow = tile.dot %h, %h : tensor<8x8xf16>, tensor<8x8xf16> -> !tile
  %wide = tile.dot %a, %a : !tile, !tile -> !tile
  %fast = math.tanh %narrow : !tile
  %exact = math.tanh %wide : !tile
  tile.print "{} {}"(%fast, %exact : !tile, !tile)
}

// CHECK-LABEL: @an_index_is_divided_before_it_is_broadcast
// CHECK:         %[[QUOTIENT:.*]] = arith.divui {{.*}} : tensor<1x8xi32>
// CHECK:         tile.broadcast %[[QUOTIENT]]
tile.launch @an_index_is_divided_before_it_is_broadcast(%n: i32) {
  %iota = tile.iota : tensor<8xi32>
  %row = tile.reshape %iota : tensor<8xi32> -> tensor<1x8xi32>
  %index = tile.broadcast %row : tensor<1x8xi32> -> tensor<8x8xi32>
  %divisor = tile.splat %n : i32 -> tensor<8x8xi32>
  %quotient = arith.divui %index, %divisor : tensor<8x8xi32>
  tile.print "{}"(%quotient : tensor<8x8xi32>)
}
