// Every operation of the sched dialect prints as it is parsed.
// RUN: attile-opt %s | attile-opt | FileCheck %s
// RUN: attile-opt %s -mlir-print-op-generic | attile-opt | FileCheck %s

// CHECK-LABEL: tile.launch @pipeline
tile.launch @pipeline(%x: !tile.view<2 x bf16>, %n: i32) {
  // CHECK: sched.ring "x" slots 2 writers 1 readers 8 at 1024 : <64x64xbf16>
  %ring = sched.ring "x" slots 2 writers 1 readers 8 at 1024 : <64x64xbf16>
  // CHECK: sched.role "producer" groups 0 registers 24 {
  sched.role "producer" groups 0 registers 24 {
    // CHECK: sched.draw
    %point = sched.draw %n
    // CHECK: sched.block_id
    %block = sched.block_id
    // CHECK: sched.block_count
    %blocks = sched.block_count
    // CHECK: sched.advance %{{.*}} : <64x64xbf16>
    %slot, %phase = sched.advance %ring : <64x64xbf16>
    // CHECK: sched.wait free %{{.*}}[%{{.*}}] phase %{{.*}} : <64x64xbf16>
    sched.wait free %ring[%slot] phase %phase : <64x64xbf16>
    // CHECK: sched.copy_in %{{.*}}[%{{.*}} to %{{.*}}, %{{.*}} to %{{.*}}] to %{{.*}}[%{{.*}}] : !tile.view<2 x bf16>, <64x64xbf16>
    sched.copy_in %x[%point to %n, %block to %n] to %ring[%slot] : !tile.view<2 x bf16>, <64x64xbf16>
  }
  // CHECK: sched.role "consumer" groups 2 {
  sched.role "consumer" groups 2 {
    // CHECK: sched.group_id
    %group = sched.group_id
    // CHECK: sched.meet %{{.*}} groups 2
    sched.meet %group groups 2
    // CHECK: sched.window %{{.*}}[%{{.*}}] at(%{{.*}}, %{{.*}}) transposed : <64x64xbf16> -> <64x64xbf16>
    %w = sched.window %ring[%n] at(%n, %n) transposed : <64x64xbf16> -> <64x64xbf16>
    // CHECK: sched.read %{{.*}} : <64x64xbf16> -> tensor<64x64xbf16, #sched.layout<"r,c">>
    %a = sched.read %w : <64x64xbf16> -> tensor<64x64xbf16, #sched.layout<"r,c">>
    // CHECK: sched.dot %{{.*}}, %{{.*}} : !sched.window<64x64xbf16>, !sched.window<64x64xbf16> -> tensor<64x64xf32>
    %p = sched.dot %w, %w : !sched.window<64x64xbf16>, !sched.window<64x64xbf16> -> tensor<64x64xf32>
    // CHECK: sched.dot %{{.*}}, %{{.*}}, %{{.*}} : tensor<64x64xbf16, #sched.layout<"r,c">>, !sched.window<64x64xbf16>, tensor<64x64xf32> -> tensor<64x64xf32>
    %q = sched.dot %a, %w, %p : tensor<64x64xbf16, #sched.layout<"r,c">>, !sched.window<64x64xbf16>, tensor<64x64xf32> -> tensor<64x64xf32>
    // CHECK: sched.meet pass %{{.*}} groups 2
    sched.meet pass %n groups 2
    // CHECK: sched.dot_wait pending 1
    sched.dot_wait pending 1
    // CHECK: sched.dot_wait pending 0(%{{.*}} : tensor<64x64xf32>)
    %done = sched.dot_wait pending 0(%q : tensor<64x64xf32>)
    // CHECK: sched.write %{{.*}}, %{{.*}} : tensor<64x64xbf16, #sched.layout<"r,c">>, <64x64xbf16>
    sched.write %a, %w : tensor<64x64xbf16, #sched.layout<"r,c">>, <64x64xbf16>
    // CHECK: sched.fence
    sched.fence
    // CHECK: sched.copy_out add %{{.*}}, %{{.*}}[%{{.*}} to %{{.*}}, %{{.*}} to %{{.*}}] : <64x64xbf16>, !tile.view<2 x bf16>
    sched.copy_out add %w, %x[%group to %n, %group to %n] : <64x64xbf16>, !tile.view<2 x bf16>
    // CHECK: sched.copy_wait
    sched.copy_wait
    // CHECK: sched.arrive free %{{.*}}[%{{.*}}] : <64x64xbf16>
    sched.arrive free %ring[%n] : <64x64xbf16>
  }
}

// CHECK-LABEL: tile.launch @exchange
tile.launch @exchange(%n: i32) {
  // CHECK: sched.ring "scratch" slots 1 writers 0 readers 0 : <256xi8>
  %bytes = sched.ring "scratch" slots 1 writers 0 readers 0 : <256xi8>
  // CHECK: sched.role "consumer" groups 1 {
  sched.role "consumer" groups 1 {
    // CHECK: tile.iota : tensor<64xi32, #sched.layout<"...012">>
    %at = tile.iota : tensor<64xi32, #sched.layout<"...012">>
    // CHECK: sched.scatter %{{.*}}, %{{.*}}[%{{.*}}] at %{{.*}} : i32, <256xi8>, i32
    sched.scatter %n, %bytes[%n] at %n : i32, <256xi8>, i32
    // CHECK: sched.gather %{{.*}}[%{{.*}}] at %{{.*}} : <256xi8>, tensor<64xi32, #sched.layout<"...012">> -> tensor<64xf32>
    %got = sched.gather %bytes[%n] at %at : <256xi8>, tensor<64xi32, #sched.layout<"...012">> -> tensor<64xf32>
    // CHECK: sched.relayout %{{.*}} : tensor<64xf32> -> tensor<64xf32, #sched.layout<"r", partial = true>>
    %shared = sched.relayout %got : tensor<64xf32> -> tensor<64xf32, #sched.layout<"r", partial = true>>
  }
}
