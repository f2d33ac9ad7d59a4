// Every operation of the host dialect prints as it is parsed.
// RUN: attile-opt %s | attile-opt | FileCheck %s
// RUN: attile-opt %s -mlir-print-op-generic | attile-opt | FileCheck %s

// CHECK-LABEL: host.func "sums"
host.func "sums" {
  // CHECK: host.input 0 "x" : !tile.view<2 x f16>
  %x = host.input 0 "x" : !tile.view<2 x f16>
  // CHECK: host.input 1 "fill" : f64
  %fill = host.input 1 "fill" : f64
  // CHECK: host.input 2 "ok" : i1
  %ok = host.input 2 "ok" : i1
  // CHECK: host.extent %{{.*}} axis 0 : !tile.view<2 x f16>
  %rows = host.extent %x axis 0 : !tile.view<2 x f16>
  // CHECK: host.processors
  %all = host.processors
  // CHECK: host.for_gpu
  %gpu = host.for_gpu
  // CHECK: host.guard %{{.*}}
  host.guard %ok
  // CHECK: host.check %{{.*}}, "x has {} rows"(%{{.*}} : i64)
  host.check %ok, "x has {} rows"(%rows : i64)
  // CHECK: host.alloc "work" [%{{.*}}, %{{.*}}] -> !tile.view<2 x f32>
  %work = host.alloc "work" [%rows, %all] -> !tile.view<2 x f32>
  // CHECK: host.alloc "out" [%{{.*}}] fill %{{.*}} : f64 -> !tile.view<1 x f32>
  %out = host.alloc "out" [%rows] fill %fill : f64 -> !tile.view<1 x f32>
  // CHECK: host.view %{{.*}}[%{{.*}}] axes [-1, 0] extents [%{{.*}}, %{{.*}}] steps [%{{.*}}, %{{.*}}] : !tile.view<1 x f32> -> !tile.view<2 x f32>
  %part = host.view %out[%all] axes [-1, 0] extents [%all, %rows] steps [%all, %all] : !tile.view<1 x f32> -> !tile.view<2 x f32>
  // CHECK: host.launch @first(%{{.*}}, %{{.*}}) points %{{.*}} : (!tile.view<2 x f16>, i64)
  host.launch @first(%x, %rows) points %rows : (!tile.view<2 x f16>, i64)
  // CHECK: host.launch @second(%{{.*}}) : (!tile.view<2 x f32>)
  host.launch @second(%part) : (!tile.view<2 x f32>)
  // CHECK: host.return %{{.*}}, %{{.*}} : !tile.view<1 x f32>, i64 as ["out", [unit, "rows"]]
  host.return %out, %rows : !tile.view<1 x f32>, i64 as ["out", [unit, "rows"]]
}
