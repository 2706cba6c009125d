//! A library that is preloaded into ranks, to keep MPICH before 4.2 from hanging in `MPI_Finalize`.
//!
//! There each rank closes its connections, which over TCP needs an answer from the other end, and then waits in
//! a barrier, where it gives none. So a rank that is late hangs, under MPICH's own launcher too. With this, the
//! ranks first wait for each other while they go on answering. All that they have sent has then arrived, and the
//! connections can be left to go with the process. Any other program gets UCX's own function.

#![no_std]

use core::{
    ffi::{CStr, c_char, c_int, c_short, c_uint, c_ulong, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicBool, Ordering},
};

type Handle = *mut c_void;

const RTLD_NEXT: Handle = usize::MAX as Handle;
const RTLD_LAZY_NOLOAD: c_int = 0x1 | 0x4;
const POLLIN: c_short = 0x1;
const BARRIER: &[u8] = b"cmd=barrier_in\n";

static HAS_WAITED: AtomicBool = AtomicBool::new(false);

#[repr(C)]
struct PollFd(c_int, c_short, c_short);

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    safe fn abort() -> !;
    fn atoi(text: *const c_char) -> c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> Handle;
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
    fn getenv(name: *const c_char) -> *const c_char;
    fn poll(sources: *mut PollFd, count: c_ulong, milliseconds: c_int) -> c_int;
    fn read(fd: c_int, bytes: *mut u8, length: usize) -> isize;
    fn write(fd: c_int, bytes: *const u8, length: usize) -> isize;
}

/// Stands in for UCX's function of this name. Null says that the endpoint is closed.
///
/// # Safety
///
/// `endpoint` must be one of UCX's, whose first field is its worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_disconnect_nb(endpoint: *mut Handle) -> Handle {
    let ucx = |name| symbol(c"libucp.so.0", name);
    // SAFETY: These are the signatures in `ucp.h`, and a null pointer is `None`.
    let (progress, disconnect) = unsafe {
        type Progress = Option<unsafe extern "C" fn(Handle) -> c_uint>;
        type Disconnect = Option<unsafe extern "C" fn(*mut Handle) -> Handle>;
        (
            core::mem::transmute::<Handle, Progress>(ucx(c"ucp_worker_progress")),
            core::mem::transmute::<Handle, Disconnect>(ucx(c"ucp_disconnect_nb")),
        )
    };
    let Some((progress, launcher)) = progress.filter(|_| is_affected()).zip(launcher()) else {
        // SAFETY: The caller has vouched for the endpoint.
        return disconnect.map_or(null_mut(), |disconnect| unsafe { disconnect(endpoint) });
    };
    if !HAS_WAITED.swap(true, Ordering::Relaxed) {
        // SAFETY: The caller has vouched for the endpoint, and no other thread uses MPI while it is finalized.
        wait_for_all(launcher, || unsafe { progress(*endpoint) } > 0);
    }
    null_mut()
}

/// From a library that is loaded already, or else from whichever has it.
fn symbol(library: &CStr, name: &CStr) -> Handle {
    // SAFETY: Both strings end in a NUL, and with these flags no code is loaded.
    unsafe {
        let library = dlopen(library.as_ptr(), RTLD_LAZY_NOLOAD);
        dlsym(if library.is_null() { RTLD_NEXT } else { library }, name.as_ptr())
    }
}

fn is_affected() -> bool {
    let version = symbol(c"libmpich.so.12", c"MPII_Version_string");
    // SAFETY: MPICH defines that symbol as a string.
    let version =
        (!version.is_null()).then(|| unsafe { CStr::from_ptr(version.cast()) }.to_bytes());
    matches!(
        version,
        Some([b'3', b'.', ..] | [b'4', b'.', b'0' | b'1'] | [b'4', b'.', b'0' | b'1', b'.', ..])
    )
}

/// The socket on which this rank speaks PMI.
fn launcher() -> Option<c_int> {
    // SAFETY: The name ends in a NUL, and so does any value that is found.
    unsafe {
        Some(getenv(c"PMI_FD".as_ptr())).filter(|value| !value.is_null()).map(|value| atoi(value))
    }
}

/// Passes a barrier, and does `work` meanwhile, which says whether it found anything to do.
fn wait_for_all(launcher: c_int, mut work: impl FnMut() -> bool) {
    let (mut source, mut byte) = (PollFd(launcher, POLLIN, 0), 0);
    // SAFETY: Each pointer is valid for the length that is given with it.
    unsafe {
        let mut is_waiting = write(launcher, BARRIER.as_ptr(), BARRIER.len()) > 0;
        while is_waiting {
            if poll(&raw mut source, 1, c_int::from(!work())) > 0 {
                is_waiting = read(launcher, &raw mut byte, 1) == 1 && byte != b'\n';
            }
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}
