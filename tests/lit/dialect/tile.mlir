// Every operation of the tile dialect prints as it is parsed.
// RUN: attile-opt %s | attile-opt | FileCheck %s
// RUN: attile-opt %s -mlir-print-op-generic | attile-opt | FileCheck %s

// CHECK-LABEL: tile.launch @memory
// CHECK-SAME: !tile.view<2 x bf16> {tile.name = "x"}
tile.launch @memory(%x: !tile.view<2 x bf16> {tile.name = "x"}, %y: !tile.view<1 x f32>, %n: i32) {
  // CHECK: tile.extent %{{.*}} axis 0 : !tile.view<2 x bf16>
  %height = tile.extent %x axis 0 : !tile.view<2 x bf16>
  // CHECK: tile.slice %{{.*}} axis 1 [%{{.*}}, %{{.*}}] : !tile.view<2 x bf16>
  %part = tile.slice %x axis 1 [%n, %height] : !tile.view<2 x bf16>
  // CHECK: tile.load %{{.*}}[%{{.*}}] : !tile.view<1 x f32> -> f32
  %one = tile.load %y[%n] : !tile.view<1 x f32> -> f32
  // CHECK: tile.grid (%{{.*}}, %{{.*}}) in (%{{.*}}, %{{.*}}) attributes {trend = -1 : si32} {
  tile.grid (%i, %j) in (%n, %height) attributes {trend = -1 : si32} {
    // CHECK: tile.load %{{.*}}[%{{.*}} to %{{.*}}, %{{.*}} to %{{.*}}] : !tile.view<2 x bf16> -> tensor<8x16xbf16>
    %box = tile.load %part[%i to %n, %j to %n] : !tile.view<2 x bf16> -> tensor<8x16xbf16>
    // CHECK: tile.load %{{.*}}[%{{.*}}, %{{.*}} to %{{.*}}] : !tile.view<2 x bf16> -> tensor<16xbf16>
    %row = tile.load %x[%i, %j to %n] : !tile.view<2 x bf16> -> tensor<16xbf16>
    // CHECK: tile.store %{{.*}}, %{{.*}}[%{{.*}} to %{{.*}}, %{{.*}}] : tensor<16xbf16>, !tile.view<2 x bf16>
    tile.store %row, %x[%i to %n, %j] : tensor<16xbf16>, !tile.view<2 x bf16>
    // CHECK: tile.store add %{{.*}}, %{{.*}}[%{{.*}}] : f32, !tile.view<1 x f32>
    tile.store add %one, %y[%i] : f32, !tile.view<1 x f32>
    // CHECK: tile.iota : tensor<8xi32>
    %index = tile.iota : tensor<8xi32>
    %valid = arith.constant dense<true> : tensor<8xi1>
    // CHECK: tile.gather %{{.*}}[%{{.*}}] where %{{.*}} : (!tile.view<1 x f32>, tensor<8xi1>, tensor<8xi32>) -> tensor<8xf32>
    %some = tile.gather %y[%index] where %valid : (!tile.view<1 x f32>, tensor<8xi1>, tensor<8xi32>) -> tensor<8xf32>
    // CHECK: tile.scatter add %{{.*}}, %{{.*}}[%{{.*}}] where %{{.*}} : tensor<8xf32>, !tile.view<1 x f32>, tensor<8xi1>, tensor<8xi32>
    tile.scatter add %some, %y[%index] where %valid : tensor<8xf32>, !tile.view<1 x f32>, tensor<8xi1>, tensor<8xi32>
  }
}

// CHECK-LABEL: tile.launch @shapes
tile.launch @shapes(%s: f32) {
  // CHECK: tile.splat %{{.*}} : f32 -> tensor<1x8xf32>
  %row = tile.splat %s : f32 -> tensor<1x8xf32>
  // CHECK: tile.broadcast %{{.*}} : tensor<1x8xf32> -> tensor<4x8xf32>
  %rows = tile.broadcast %row : tensor<1x8xf32> -> tensor<4x8xf32>
  // CHECK: tile.reshape %{{.*}} : tensor<4x8xf32> -> tensor<4x2x4xf32>
  %cube = tile.reshape %rows : tensor<4x8xf32> -> tensor<4x2x4xf32>
  // CHECK: tile.transpose %{{.*}} [1, 2, 0] : tensor<4x2x4xf32> -> tensor<2x4x4xf32>
  %turned = tile.transpose %cube [1, 2, 0] : tensor<4x2x4xf32> -> tensor<2x4x4xf32>
  // CHECK: tile.extract %{{.*}} from [0, 7] step [1, -2] : tensor<4x8xf32> -> tensor<4x4xf32>
  %odd = tile.extract %rows from [0, 7] step [1, -2] : tensor<4x8xf32> -> tensor<4x4xf32>
  // CHECK: tile.extract %{{.*}} from [3, 7] step [1, 1] : tensor<4x8xf32> -> f32
  %one = tile.extract %rows from [3, 7] step [1, 1] : tensor<4x8xf32> -> f32
  // CHECK: tile.concat %{{.*}}, %{{.*}} axis 1 : tensor<4x8xf32>, tensor<4x4xf32> -> tensor<4x12xf32>
  %both = tile.concat %rows, %odd axis 1 : tensor<4x8xf32>, tensor<4x4xf32> -> tensor<4x12xf32>
}

// CHECK-LABEL: tile.launch @arithmetic
tile.launch @arithmetic(%scale: f32) {
  %a = arith.constant dense<1.0> : tensor<4x4xf32>
  %keep = arith.constant dense<true> : tensor<4x4xi1>
  // CHECK: tile.dot %{{.*}}, %{{.*}} : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %p = tile.dot %a, %a : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  // CHECK: tile.dot tf32 %{{.*}}, %{{.*}}, %{{.*}} : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %q = tile.dot tf32 %a, %a, %p : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  // CHECK: tile.reduce max %{{.*}} axis 1 : tensor<4x4xf32> -> tensor<4xf32>
  %top = tile.reduce max %q axis 1 : tensor<4x4xf32> -> tensor<4xf32>
  // CHECK: tile.reduce sum %{{.*}} axis 0 : tensor<4xf32> -> f32
  %total = tile.reduce sum %top axis 0 : tensor<4xf32> -> f32
  // CHECK: tile.cumsum %{{.*}} axis 0 : tensor<4xf32>
  %sum = tile.cumsum %top axis 0 : tensor<4xf32>
  // CHECK: tile.softmax_step %{{.*}}, %{{.*}}, %{{.*}} limit 14 : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4x4xf16>, tensor<4xf32>, tensor<4xf32>)
  %bare:3 = tile.softmax_step %q, %top, %sum limit 14 : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4x4xf16>, tensor<4xf32>, tensor<4xf32>)
  // CHECK: tile.softmax_step %{{.*}}, %{{.*}}, %{{.*}} acc %{{.*}} keep %{{.*}} scale %{{.*}} limit 40 : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x4xf32>, tensor<4x4xi1>, f32) -> (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x4xf32>)
  %full:4 = tile.softmax_step %q, %top, %sum acc %p keep %keep scale %scale limit 40 : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x4xf32>, tensor<4x4xi1>, f32) -> (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x4xf32>)
  // CHECK: tile.hidden %{{.*}} : tensor<4x4xi1>
  %none = tile.hidden %keep : tensor<4x4xi1>
}

// CHECK-LABEL: tile.launch @debugging
tile.launch @debugging(%ok: i1, %n: i32) {
  // CHECK: tile.assert %{{.*}}, "plain"
  tile.assert %ok, "plain"
  // CHECK: tile.assert bounds %{{.*}}, "index {}"(%{{.*}} : i32)
  tile.assert bounds %ok, "index {}"(%n : i32)
  // CHECK: tile.print "{} and {}"(%{{.*}}, %{{.*}} : i1, i32)
  tile.print "{} and {}"(%ok, %n : i1, i32)
  // CHECK: tile.breakpoint
  tile.breakpoint
}
