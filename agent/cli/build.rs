//! Links the binary at a fixed address.
//!
//! Every command is a new process, and so is every supervisor. Relocating the binary's 50,000 pointers
//! would take each of them a third of its start, and a megabyte of memory that none could share.
//! Libraries, the heap and the stack are still placed at random.

fn main() {
    println!("cargo::rustc-link-arg-bins=-no-pie");
}
