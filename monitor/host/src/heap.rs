//! Giving memory that this process has freed back to the machine.
#![allow(unsafe_code)]

/// The GNU C library otherwise keeps what a burst of work once needed.
pub fn give_back_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It has no preconditions, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
