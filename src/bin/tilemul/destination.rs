//! Outputs that appear whole or not at all, even if the command is interrupted.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use tempfile::TempDir;
use tilemul::{CheckpointWriter, TensorInfo};

use crate::Outcome;

pub const WEIGHTS_FILE: &str = "model.safetensors";

/// The temporary files and folders that a signal must remove. Holding the lock puts the signal off.
fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    static HANDLER: Once = Once::new();
    HANDLER.call_once(handle_signals);
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn handle_signals() {
    const INTERRUPTED: i32 = 130;
    // SAFETY: ignoring a signal installs no code.
    #[cfg(unix)]
    let ignore = |signal| unsafe { libc::signal(signal, libc::SIG_IGN) };
    #[cfg(unix)]
    let is_under_nohup = ignore(libc::SIGHUP) == libc::SIG_IGN;
    let installed = ctrlc::set_handler(|| {
        let paths = unfinished();
        for path in paths.iter() {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        }
        std::process::exit(INTERRUPTED);
    });
    if let Err(cause) = installed {
        tracing::warn!("an interrupt may leave a temporary file behind: {cause}");
    }
    #[cfg(unix)]
    {
        // A write past the limit on file size then fails, as on a full disk, and does not kill us.
        ignore(libc::SIGXFSZ);
        if is_under_nohup {
            ignore(libc::SIGHUP);
        }
    }
}

/// Starts a file that will hold `tensors`.
pub fn file(path: &Path, tensors: impl IntoIterator<Item = TensorInfo>) -> Outcome<CheckpointWriter> {
    let mut unfinished = unfinished();
    let writer = CheckpointWriter::create(path, tensors)?;
    unfinished.push(writer.temporary_path().into());
    Ok(writer)
}

/// A model's folder. Its files are made out of sight, and move into place together.
pub struct Folder {
    path: PathBuf,
    staging: TempDir,
}

fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> String {
    move |cause| format!("can't write {}: {cause}", path.display())
}

impl Folder {
    pub fn create(path: &Path) -> Outcome<Self> {
        if path.exists() && !path.is_dir() {
            return Err(format!("can't write the folder {}: a file has that name", path.display()).into());
        }
        // Staging inside an existing folder stays on its file system, even if it is a mount point.
        let near = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        let mut unfinished = unfinished();
        let staging = tempfile::Builder::new().prefix(".tilemul-").tempdir_in(near).map_err(cannot_write(path))?;
        unfinished.push(staging.path().into());
        Ok(Self { path: path.into(), staging })
    }

    /// Adds a small file. Only an earlier model's files are ever replaced.
    pub fn add(&self, name: &Path, contents: &[u8]) -> Outcome {
        let target = self.path.join(name);
        if target.exists() && !self.path.join(WEIGHTS_FILE).exists() {
            return Err(format!("{} would be replaced: choose a new or an empty folder", target.display()).into());
        }
        let _no_signal = unfinished();
        Ok(fs::write(self.staging.path().join(name), contents).map_err(cannot_write(&target))?)
    }

    pub fn weights(&self, tensors: impl IntoIterator<Item = TensorInfo>) -> Outcome<CheckpointWriter> {
        file(&self.staging.path().join(WEIGHTS_FILE), tensors)
    }

    pub fn finish(self) -> Outcome {
        let _no_signal = unfinished();
        let move_each = || {
            let files = fs::read_dir(self.staging.path())?.collect::<Result<Vec<_>, _>>()?;
            files.iter().try_for_each(|file| fs::rename(file.path(), self.path.join(file.file_name())))
        };
        let moved = if self.path.is_dir() { move_each() } else { fs::rename(self.staging.path(), &self.path) };
        Ok(moved.map_err(cannot_write(&self.path))?)
    }
}
