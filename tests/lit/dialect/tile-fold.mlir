// The folders of dialect/TileFolders.cpp.
// RUN: attile-opt %s -canonicalize | FileCheck %s

// CHECK-LABEL: @moves_of_a_constant
// CHECK-NEXT:    %[[TWO:.*]] = arith.constant dense<2.000000e+00> : tensor<8x4xf32>
// CHECK-NEXT:    tile.print "{}"(%[[TWO]]
tile.launch @moves_of_a_constant() {
  %two = arith.constant 2.0 : f32
  %row = tile.splat %two : f32 -> tensor<1x8xf32>
  %rows = tile.broadcast %row : tensor<1x8xf32> -> tensor<4x8xf32>
  %turned = tile.transpose %rows [1, 0] : tensor<4x8xf32> -> tensor<8x4xf32>
  tile.print "{}"(%turned : tensor<8x4xf32>)
}

// CHECK-LABEL: @moves_that_cancel
// CHECK-NEXT:    %[[INDEX:.*]] = tile.iota
// CHECK-NEXT:    tile.print "{}"(%[[INDEX]]
tile.launch @moves_that_cancel() {
  %index = tile.iota : tensor<8xi32>
  %rows = tile.reshape %index : tensor<8xi32> -> tensor<2x4xi32>
  %turned = tile.transpose %rows [1, 0] : tensor<2x4xi32> -> tensor<4x2xi32>
  %back = tile.transpose %turned [1, 0] : tensor<4x2xi32> -> tensor<2x4xi32>
  %flat = tile.reshape %back : tensor<2x4xi32> -> tensor<8xi32>
  %all = tile.extract %flat from [0] step [1] : tensor<8xi32> -> tensor<8xi32>
  tile.print "{}"(%all : tensor<8xi32>)
}

// It keeps the type, and is not nothing.
// CHECK-LABEL: @reversal
// CHECK:         tile.extract
tile.launch @reversal() {
  %index = tile.iota : tensor<8xi32>
  %reversed = tile.extract %index from [7] step [-1] : tensor<8xi32> -> tensor<8xi32>
  tile.print "{}"(%reversed : tensor<8xi32>)
}

// CHECK-LABEL: @only_a_true_assert_goes
// CHECK-NOT:     "always"
// CHECK:         "never"
tile.launch @only_a_true_assert_goes() {
  %true = arith.constant true
  %false = arith.constant false
  tile.assert %true, "always"
  tile.assert %false, "never"
}
