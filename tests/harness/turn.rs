//! Which tests run at the same time.

use std::{
    fs::File,
    path::Path,
    sync::{Condvar, Mutex},
    thread,
};

/// Most tests wait for their agents more than they compute, so this many more run than there are processors.
const BEYOND_THE_PROCESSORS: usize = 2;

static RUNNING: Mutex<usize> = Mutex::new(0);
static ROOM: Condvar = Condvar::new();

/// A test that waits to be alone holds a thread of the test runner's, and no place here. So the runner may be
/// given any number of threads.
pub(super) struct Turn {
    _lock: File,
}

impl Turn {
    pub(super) fn among_others() -> Self {
        Self::take(File::lock_shared)
    }

    pub(super) fn alone() -> Self {
        Self::take(File::lock)
    }

    fn take(lock: fn(&File) -> std::io::Result<()>) -> Self {
        let file = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("turn")).unwrap();
        lock(&file).unwrap();
        let places = thread::available_parallelism().unwrap().get() + BEYOND_THE_PROCESSORS;
        *ROOM.wait_while(RUNNING.lock().unwrap(), |running| *running >= places).unwrap() += 1;
        Self { _lock: file }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= 1;
        ROOM.notify_one();
    }
}
