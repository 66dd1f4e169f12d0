//! The one error type.

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The arguments make no sense together. Nothing was changed.
    InvalidInput,
    /// A file is damaged, or is not what it claims to be.
    InvalidFile,
    /// The request is well formed, but this device or this version can't serve it.
    Unsupported,
    /// A backend's driver, compiler or device is missing.
    Unavailable,
    /// An allocation did not fit. The device still works.
    OutOfMemory,
    /// The device is gone, and every later call on it fails.
    DeviceLost,
    /// Reading, writing or downloading failed.
    Io,
    /// A fault in tilemul or in a driver.
    Internal,
}

/// A kind, and a sentence that gives the values involved.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn context(self, what: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{what}: {}", self.message))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Makes an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
