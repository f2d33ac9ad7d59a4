// RUN: attile-opt %s -sched-allocate=shared-bytes=100000 | FileCheck %s
// RUN: attile-opt %s -sched-allocate=shared-bytes=140000 | FileCheck %s --check-prefix MORE
// RUN: not attile-opt %s -sched-allocate=shared-bytes=40960 2>&1 | FileCheck %s --check-prefix LESS

// A slot takes 32 KB. The first spare one goes to the ring that is filled at every step.
// CHECK: sched.ring "once" slots 1 {{.*}} at 0 :
// CHECK: sched.ring "often" slots 2 {{.*}} at 32768 :

// MORE: sched.ring "once" slots 2 {{.*}} at 0 :
// MORE: sched.ring "often" slots 2 {{.*}} at 65536 :

// LESS: error: the kernel's tiles need 65 KB of shared memory (once 32, often 32), and the GPU has 40 KB

tile.launch @two_rings(%n: i32) {
  %once = sched.ring "once" slots 1 writers 1 readers 4 : <128x128xbf16>
  %often = sched.ring "often" slots 1 writers 1 readers 4 : <128x128xbf16>
  sched.role "producer" groups 0 {
    scf.for %point = %n to %n step %n : i32 {
      %0:2 = sched.advance %once : <128x128xbf16>
      scf.for %step = %n to %n step %n : i32 {
        %1:2 = sched.advance %often : <128x128xbf16>
      }
    }
  }
}
