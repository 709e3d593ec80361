//! Lets work that takes the core's locks run while other threads do, and makes `os.fork` wait until none is running.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;

static WORKING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

struct Working;

impl Drop for Working {
    fn drop(&mut self) {
        WORKING.fetch_sub(1, SeqCst);
    }
}

/// While a thread is about to fork, the work is done attached to the interpreter, which then holds the fork back.
pub fn detach<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    WORKING.fetch_add(1, SeqCst);
    let working = Working;
    if FORKING.load(SeqCst) > 0 {
        drop(working);
        return work();
    }
    py.detach(|| {
        let _working = working;
        work()
    })
}

#[pyfunction]
pub fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    while WORKING.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(50));
    }
}

#[pyfunction]
pub fn after_fork(is_child: bool) {
    if is_child {
        FORKING.store(0, SeqCst);
    } else {
        FORKING.fetch_sub(1, SeqCst);
    }
}
