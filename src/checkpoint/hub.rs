//! Downloading a model from the Hugging Face hub, into the cache that its own clients use.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};

use super::folder::read_index;
use super::layout::{Weights, is_companion, is_plain_name, with_other_shards};
use super::{Checkpoint, cannot};
use crate::error::{ensure, error};
use crate::{Error, ErrorKind, Result};

/// A download that breaks off is taken up again this many times.
const RETRIES: usize = 3;

/// How far [`Checkpoint::open_or_download`] is with one file.
#[derive(Clone, Copy, Debug)]
pub struct DownloadProgress<'a> {
    file: &'a str,
    received: u64,
    size: Option<u64>,
}

impl<'a> DownloadProgress<'a> {
    /// The file's name in its repository.
    pub fn file(&self) -> &'a str {
        self.file
    }

    /// Its bytes so far, with those of an earlier download that broke off.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Its size in bytes, if the hub has told it.
    pub fn size(&self) -> Option<u64> {
        self.size
    }
}

/// `OWNER/NAME[@REVISION][/FILE.gguf]`.
struct ModelId<'a> {
    owner: &'a str,
    name: &'a str,
    revision: &'a str,
    file: Option<&'a str>,
}

impl<'a> ModelId<'a> {
    /// None for what is more likely a mistyped path.
    fn parse(text: &'a str) -> Option<Self> {
        let (owner, name, file) = match text.split('/').collect::<Vec<_>>()[..] {
            [owner, name] => (owner, name, None),
            [owner, name, file] if file.ends_with(".gguf") => (owner, name, Some(file)),
            _ => return None,
        };
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        let is_word = |word: &str| {
            is_plain_name(word) && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let is_path =
            Path::new(owner).is_dir() || [".safetensors", ".gguf", ".json"].iter().any(|end| name.ends_with(end));
        let is_id = [owner, name, revision].into_iter().chain(file).all(is_word);
        (is_id && !is_path).then_some(Self { owner, name, revision, file })
    }
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

struct Repository<'a> {
    id: ModelId<'a>,
    agent: ureq::Agent,
    endpoint: String,
    token: Option<String>,
    /// This model's folder in the cache.
    cache: PathBuf,
}

impl<'a> Repository<'a> {
    fn new(id: ModelId<'a>) -> Result<Self> {
        let path = |name| variable(name).map(PathBuf::from);
        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(user_cache?.join("huggingface")));
        let cache = path("HF_HUB_CACHE").or_else(|| Some(home.as_ref()?.join("hub")));
        let cache = cache.ok_or_else(|| error!(Io, "there is no home folder to cache models in: set HF_HOME"))?;
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").or(Some(home?.join("token")))?).ok();

        #[allow(deprecated, reason = "ring needs only a C compiler to build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let patience =
            variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(30);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tilemul/", env!("CARGO_PKG_VERSION")))
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_per_read(Some(Duration::from_secs(patience.into())));
        Ok(Self {
            agent: config.build().into(),
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .into(),
            token: variable("HF_TOKEN").or_else(saved_token).map(|token| token.trim().into()),
            cache: cache.join(format!("models--{}--{}", id.owner, id.name)),
            id,
        })
    }

    /// A failure that may pass has the kind `Unavailable`.
    fn get(&self, path: &str, from_byte: u64) -> Result<Response<ureq::Body>> {
        let url = format!("{}/{path}", self.endpoint);
        let mut request = self.agent.get(&url);
        if let Some(token) = self.token.as_ref().filter(|token| !token.is_empty()) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if from_byte > 0 {
            request = request.header("Range", format!("bytes={from_byte}-"));
        }
        let response = request.call().map_err(|cause| error!(Unavailable, "can't reach {url}: {cause}"))?;
        match response.status().as_u16() {
            200 | 206 => Ok(response),
            416 if from_byte > 0 => self.get(path, 0),
            401 | 403 | 404 => Err(error!(
                Io,
                "{url} answered {}: check the name, and for a private or gated model set HF_TOKEN",
                response.status()
            )),
            _ => Err(error!(Unavailable, "{url} answered {}", response.status())),
        }
    }

    fn listing(&self) -> Result<Listing> {
        let is_offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()));
        ensure!(!is_offline, Unavailable, "it is not in the cache, and HF_HUB_OFFLINE is set");
        let ModelId { owner, name, revision, .. } = self.id;
        let body = self.get(&format!("api/models/{owner}/{name}/revision/{revision}"), 0)?.into_body().read_to_vec();
        let body = body.map_err(|cause| error!(Unavailable, "can't read the hub's answer: {cause}"))?;
        let listing = serde_json::from_slice(&body).ok().filter(|listing: &Listing| is_plain_name(&listing.sha));
        listing.ok_or_else(|| error!(Unavailable, "{} did not answer with a list of files", self.endpoint))
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.cache.join("snapshots").join(commit)
    }

    /// The folder of the wanted revision, downloaded or, when the hub is out of reach, as it was last seen.
    fn fetch(&self, progress: &mut dyn FnMut(DownloadProgress)) -> Result<PathBuf> {
        let reference = self.cache.join("refs").join(self.id.revision);
        let Listing { sha, siblings } = match self.listing() {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                let commit = fs::read_to_string(&reference).unwrap_or_else(|_| self.id.revision.into());
                return Some(self.snapshot(commit.trim())).filter(|folder| folder.is_dir()).ok_or(error);
            }
            listing => listing?,
        };
        let names: Vec<String> = siblings.into_iter().map(|sibling| sibling.rfilename).collect();
        let mut files: BTreeSet<String> = names.iter().filter(|name| is_companion(name)).cloned().collect();
        let weights = match self.id.file {
            Some(file) => with_other_shards(file),
            None => Weights::among(&names, |index| read_index(&self.download(&sha, index, progress)?))?.files,
        };
        files.extend(weights);
        for file in files {
            self.download(&sha, &file, progress)?;
        }
        if sha != self.id.revision && fs::read_to_string(&reference).ok().as_ref() != Some(&sha) {
            let written = fs::create_dir_all(self.cache.join("refs")).and_then(|()| fs::write(&reference, &sha));
            written.map_err(cannot("write", &reference))?;
        }
        Ok(self.snapshot(&sha))
    }

    fn download(&self, commit: &str, name: &str, progress: &mut dyn FnMut(DownloadProgress)) -> Result<PathBuf> {
        let (folder, blobs) = (self.snapshot(commit), self.cache.join("blobs"));
        let (path, partial) = (folder.join(name), blobs.join(format!("{commit}-{name}.incomplete")));
        if path.exists() {
            return Ok(path);
        }
        fs::create_dir_all(&folder).and_then(|()| fs::create_dir_all(&blobs)).map_err(cannot("make", &folder))?;
        let mut file =
            File::options().read(true).append(true).create(true).open(&partial).map_err(cannot("write", &partial))?;
        // Another process may be fetching the same file, and have finished by the time the lock is ours.
        file.lock().map_err(cannot("lock", &partial))?;
        if path.exists() {
            return Ok(path);
        }
        let escaped = name.replace('%', "%25").replace(' ', "%20").replace('#', "%23").replace('?', "%3F");
        let source = format!("{}/{}/resolve/{commit}/{escaped}", self.id.owner, self.id.name);
        for retries_left in (0..=RETRIES).rev() {
            let mut report = |received, size| progress(DownloadProgress { file: name, received, size });
            match self.resume(&source, &mut file, &partial, &mut report) {
                Ok(()) => break,
                Err(error) if error.kind() == ErrorKind::Unavailable && retries_left > 0 => {}
                Err(error) => return Err(error),
            }
        }
        file.sync_all().and_then(|()| fs::rename(&partial, &path)).map_err(cannot("write", &path))?;
        Ok(path)
    }

    /// Appends what `file`, at `path`, still lacks.
    fn resume(
        &self,
        source: &str,
        file: &mut File,
        path: &Path,
        progress: &mut dyn FnMut(u64, Option<u64>),
    ) -> Result<()> {
        let mut done = file.metadata().map_err(cannot("read", path))?.len();
        let response = self.get(source, done)?;
        if response.status() != StatusCode::PARTIAL_CONTENT && done > 0 {
            File::create(path).map_err(cannot("write", path))?;
            done = 0;
        }
        let total = response.body().content_length().map(|rest| done.saturating_add(rest));
        let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 1 << 18]);
        loop {
            let count = body.read(&mut buffer).map_err(|cause| error!(Unavailable, "{source} broke off: {cause}"))?;
            if count == 0 {
                let total = total.unwrap_or(done);
                ensure!(done >= total, Unavailable, "{source} broke off after {done} of {total} bytes");
                return Ok(());
            }
            file.write_all(&buffer[..count]).map_err(cannot("write", path))?;
            done += count as u64;
            progress(done, total);
        }
    }
}

impl Checkpoint<'static> {
    /// Opens `model` if it is a path that exists, and otherwise downloads it from the Hugging Face hub.
    ///
    /// A hub id is `OWNER/NAME[@REVISION][/FILE.gguf]`. `progress` is called as each file's bytes arrive.
    /// `HF_ENDPOINT`, `HF_TOKEN`, `HF_HOME`, `HF_HUB_CACHE` and `HF_HUB_OFFLINE` are honoured. This is the only call in
    /// the library that uses the network.
    pub fn open_or_download(model: impl AsRef<Path>, mut progress: impl FnMut(DownloadProgress)) -> Result<Self> {
        let path = model.as_ref();
        let Some(id) = path.to_str().filter(|_| !path.exists()).and_then(ModelId::parse) else {
            return Self::open(path);
        };
        let file = id.file;
        let folder = Repository::new(id).and_then(|repository| repository.fetch(&mut progress)).map_err(|error| {
            // To a caller, `Unavailable` would mean a missing backend.
            let kind = if error.kind() == ErrorKind::Unavailable { ErrorKind::Io } else { error.kind() };
            Error::new(kind, format!("{} is not a file or a folder, and can't be downloaded: {error}", path.display()))
        })?;
        Self::open(file.map_or(folder.clone(), |file| folder.join(file)))
    }
}
