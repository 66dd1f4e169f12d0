//! The folder that `quantize` writes: new weights, beside the input's other files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tilemul::checkpoint::TemporaryFolder;
use tilemul::{Checkpoint, CheckpointWriter, TensorInfo};

use crate::destination::{self, WEIGHTS_FILE, is_same, unfinished};
use crate::output::printable;
use crate::{Outcome, permissions};

/// The key under which the weights' metadata lists the folder's files, which a later run may then replace.
const FILES_KEY: &str = "tilemul_quantize.files";

const CONFIG: &str = "config.json";

/// The part of the temporary folder that becomes the output.
const STAGED: &str = "model";

/// Starts a file for a conversion of `model`, with `more` metadata beside that of `model` which is still true.
pub fn converted(
    model: &Checkpoint,
    path: &Path,
    tensors: Vec<TensorInfo>,
    more: Option<(&str, &str)>,
) -> tilemul::Result<CheckpointWriter> {
    let gguf = model.carried_gguf_metadata();
    let inherited = model.metadata().filter(|(key, _)| *key != FILES_KEY);
    let metadata = inherited.chain(gguf.as_ref().map(|(key, text)| (*key, text.as_str()))).chain(more);
    CheckpointWriter::create_with_metadata(path, tensors, metadata)
}

fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> String {
    move |cause| format!("can't {verb} {}: {cause}", path.display())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// What is in `folder`, other than the system's and other tools' own, such as `.git`.
fn contents(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(cannot("list", folder))?;
    paths.retain(|path| !name_of(path).starts_with('.') && !path.ends_with("lost+found"));
    paths.sort();
    Ok(paths)
}

/// The files of an earlier run in `folder`, or an error if it holds anything else.
fn replaceable_files(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let listed = |earlier: Checkpoint| {
        let (_, list) = earlier.metadata().find(|(key, _)| *key == FILES_KEY)?;
        serde_json::from_str::<Vec<String>>(list).ok()
    };
    let ours = Checkpoint::open(folder.join(WEIGHTS_FILE)).ok().and_then(listed).unwrap_or_default();
    let present = contents(folder)?;
    match present.iter().find(|path| path.is_dir() || !ours.contains(&name_of(path))) {
        None => Ok(present),
        Some(other) => Err(format!(
            "{} holds {}, which `quantize` did not write there: choose a new or an empty folder",
            folder.display(),
            printable(&name_of(other))
        )
        .into()),
    }
}

/// GGUF and Mistral's consolidated files name their tensors in their own ways. Given the config beside them,
/// transformers would find none, and make them up.
fn has_foreign_config(model: &Checkpoint<'static>) -> bool {
    let is_gguf = |file: &Path| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    let is_consolidated = |file: &Path| name_of(file).starts_with("consolidated");
    model.config().is_some() && model.files().any(|file| is_gguf(file) || is_consolidated(file))
}

/// The names in `model`'s folder that its conversion lacks.
pub fn left_out(model: &Checkpoint<'static>) -> Outcome<Vec<String>> {
    let (companions, mut paths) = (model.companion_files()?, model.folder().map_or(Ok(Vec::new()), contents)?);
    paths.retain(|path| !companions.contains(path) && model.files().all(|file| file != path));
    paths.extend(model.folder().filter(|_| has_foreign_config(model)).map(|folder| folder.join(CONFIG)));
    Ok(paths.iter().map(|path| printable(&name_of(path)) + if path.is_dir() { "/" } else { "" }).collect())
}

/// Its files are made out of sight, and move into place together.
pub struct ModelFolder {
    path: PathBuf,
    staging: TemporaryFolder,
    names: Vec<String>,
}

impl ModelFolder {
    /// Starts a folder that has `model`'s config, tokenizer and so on, and awaits its weights.
    pub fn create(path: &Path, model: &Checkpoint<'static>) -> Outcome<Self> {
        if model.folder().is_some_and(|input| is_same(input, path)) {
            return Err(format!("{} is the model's own folder: choose another for the output", path.display()).into());
        }
        if path.is_dir() {
            replaceable_files(path)?.iter().try_for_each(|file| destination::check_spares(file, [model]))?;
        } else if path.exists() {
            return Err(format!("can't write the folder {}: a file has that name", path.display()).into());
        }
        let mut folder = Self { path: path.into(), staging: Self::staging(path)?, names: vec![WEIGHTS_FILE.into()] };
        permissions::inherit(&folder.staged(), model.folder()).map_err(cannot("write", path))?;
        if let Some((input, config)) = model.folder().zip(model.config()).filter(|_| !has_foreign_config(model)) {
            folder.add(&input.join(CONFIG), config.as_bytes())?;
        }
        for file in model.companion_files()? {
            folder.add(&file, model.read_companion(&file)?)?;
        }
        Ok(folder)
    }

    fn staging(path: &Path) -> Outcome<TemporaryFolder> {
        // Staging inside an existing folder stays on its file system, even if it is a mount point.
        let near = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        let mut unfinished = unfinished();
        let staging = TemporaryFolder::create_in(near).map_err(cannot("write", path))?;
        unfinished.push(staging.path().into());
        fs::create_dir(staging.path().join(STAGED)).map_err(cannot("write", path))?;
        Ok(staging)
    }

    fn staged(&self) -> PathBuf {
        self.staging.path().join(STAGED)
    }

    /// Adds a file that is named like `original`, and is as private.
    fn add(&mut self, original: &Path, mut contents: impl io::Read) -> Outcome {
        let name = name_of(original);
        let copy = self.staged().join(&name);
        let no_signal = unfinished();
        let file = File::create(&copy);
        drop(no_signal);
        file.and_then(|mut file| {
            permissions::inherit(&copy, [original]).and_then(|()| io::copy(&mut contents, &mut file))
        })
        .map_err(cannot("write", &self.path.join(&name)))?;
        self.names.push(name);
        Ok(())
    }

    pub fn weights(&self, tensors: Vec<TensorInfo>, model: &Checkpoint<'static>) -> Outcome<CheckpointWriter> {
        let list = serde_json::to_string(&self.names)?;
        let path = self.staged().join(WEIGHTS_FILE);
        destination::file([model], || converted(model, &path, tensors, Some((FILES_KEY, &list))))
    }

    pub fn finish(self) -> Outcome {
        let _no_signal = unfinished();
        if !self.path.is_dir() {
            return Ok(fs::rename(self.staged(), &self.path).map_err(cannot("write", &self.path))?);
        }
        let earlier = replaceable_files(&self.path)?;
        for name in &self.names {
            let target = self.path.join(name);
            fs::rename(self.staged().join(name), &target).map_err(cannot("write", &target))?;
        }
        // Where names ignore case, an earlier `readme.md` is now the new `README.md`.
        let is_new = |file: &Path| self.names.iter().any(|name| is_same(file, &self.path.join(name)));
        for stale in earlier.iter().filter(|file| !is_new(file)) {
            fs::remove_file(stale).map_err(cannot("remove", stale))?;
        }
        Ok(())
    }
}
