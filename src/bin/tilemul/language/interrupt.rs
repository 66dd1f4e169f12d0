//! Ctrl-C that ends a reply, and not the chat. ctrlc's handler would take SIGTERM too, and can't be taken back.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_PRESSED: AtomicBool = AtomicBool::new(false);

/// While it lives, the first Ctrl-C is only noted. A second ends the process, as ever.
pub struct Interrupt {
    #[cfg(unix)]
    earlier: libc::sighandler_t,
}

#[cfg(unix)]
extern "C" fn note(signal: libc::c_int) {
    IS_PRESSED.store(true, Ordering::Relaxed);
    // SAFETY: a handler may call `signal`, and the default installs no code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

impl Interrupt {
    pub fn catch() -> Self {
        IS_PRESSED.store(false, Ordering::Relaxed);
        Self {
            // SAFETY: `note` does only what a handler may.
            #[cfg(unix)]
            earlier: unsafe { libc::signal(libc::SIGINT, note as extern "C" fn(libc::c_int) as libc::sighandler_t) },
        }
    }

    pub fn is_pressed(&self) -> bool {
        IS_PRESSED.load(Ordering::Relaxed)
    }
}

#[cfg(unix)]
impl Drop for Interrupt {
    fn drop(&mut self) {
        // SAFETY: it is the handler that was there.
        unsafe { libc::signal(libc::SIGINT, self.earlier) };
    }
}
