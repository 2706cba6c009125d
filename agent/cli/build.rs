//! Links the binary so that it starts quickly. Every command is a new process, and so is every
//! supervisor.

use std::env;

fn main() {
    // Relocating its 50,000 pointers would take a quarter of each start, and a megabyte of memory that
    // no two processes could share. Libraries, the heap and the stack are still placed at random.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // With the unwinder inside, there is one library less to load.
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
    }
}
