//! Takes a file or an address that a guest wants to send. A file is copied at once, to where no guest can reach it.

use std::fs::{self, File};
use std::io::{self, Read, Take};
use std::path::{Path, PathBuf};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use demiurge_grants::is_sensitive_path;
use demiurge_sandbox::wit::delivery as wit;
use demiurge_sandbox::wit::types::{Refusal, RefusalKind};
use demiurge_sandbox::{Answer, Barrier, FileUse, normalized};
use demiurge_surface::policy::cite_limit;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{files, http};
use crate::guest::{Guest, brief, parse};

/// A file that goes with a delivery: the host's own copy at `path`, or a `url` for the receiver to fetch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub kind: ArtifactKind,
    pub filename: String,
    pub media_type: String,
    pub path: Option<PathBuf>,
    pub url: Option<String>,
    pub summary: Option<String>,
    /// The slot's `artifact_metadata`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArtifactKind {
    Image,
    Audio,
    Video,
    File,
}

impl Artifact {
    /// A copy of a file that the host has opened, in the session's `artifact_dir`. Its name gives its type.
    pub async fn of_file(file: Take<File>, name: &str, artifact_dir: &Path) -> io::Result<Self> {
        let filename = plain_name(name);
        let media_type = mime_guess::from_path(&filename).first_or_octet_stream();
        let kind = match (media_type.type_().as_str(), media_type.subtype().as_str()) {
            // Chat services show no other type as a picture.
            ("image", "png" | "jpeg" | "gif" | "webp") => ArtifactKind::Image,
            ("audio", _) => ArtifactKind::Audio,
            ("video", "mp4" | "quicktime" | "webm") => ArtifactKind::Video,
            _ => ArtifactKind::File,
        };
        let (path, media_type) = (Some(keep(file, &filename, artifact_dir).await?), media_type.to_string());
        Ok(Self { kind, filename, media_type, path, url: None, summary: None, metadata: Map::new() })
    }
}

const READ: FileUse = FileUse { writing: false, is_folder: false };

pub(super) async fn take(guest: &Guest, described: wit::Artifact) -> Answer<Artifact> {
    let kind = match described.kind {
        wit::ArtifactKind::Image => ArtifactKind::Image,
        wit::ArtifactKind::Audio => ArtifactKind::Audio,
        wit::ArtifactKind::Video => ArtifactKind::Video,
        wit::ArtifactKind::File => ArtifactKind::File,
    };
    let source = described.source;
    let scheme = source.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    let is_address = matches!(scheme.as_deref(), Some("http" | "https"));
    let filename = plain_name(
        &described.filename.unwrap_or_else(|| if is_address { http::without_query(&source) } else { source.clone() }),
    );
    let media_type = match described.media_type {
        Some(given) => {
            given.trim().parse().map_err(|_| RefusalKind::Invalid.because("media_type is not like `audio/mpeg`"))?
        }
        None => mime_guess::from_path(&filename).first_or_octet_stream(),
    };
    let metadata = described.metadata.map(|json| parse(&json, "artifact_metadata")).transpose()?.unwrap_or_default();
    let (path, url) = match is_address {
        true => (None, Some(http::address_for_receiver(guest, &source)?)),
        false => (Some(copy(guest, &source, &filename).await?), None),
    };
    Ok(Artifact { kind, filename, media_type: media_type.to_string(), path, url, summary: described.summary, metadata })
}

fn plain_name(path: &str) -> String {
    let name: String =
        path.rsplit(['/', '\\']).next().unwrap_or_default().chars().filter(|c| !c.is_control()).collect();
    let tail = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
    if tail.trim_matches('.').is_empty() { "file".into() } else { tail.into() }
}

async fn copy(guest: &Guest, source: &str, filename: &str) -> Answer<PathBuf> {
    let file = open(guest, source)?;
    let (about, limit) = (file.metadata().map_err(|error| unreadable(source, &error))?, guest.services.limits.artifact);
    if !about.is_file() {
        return Err(RefusalKind::Invalid.because(format!("{} is not a file", brief(source))));
    }
    let size = usize::try_from(about.len()).ok().filter(|size| *size <= limit.bytes());
    let too_large = || {
        RefusalKind::Failed.because(format!(
            "{} is over the limit of {limit} ({})",
            brief(source),
            cite_limit("artifact")
        ))
    };
    guest.artifacts.spend(size.ok_or_else(too_large)?)?;

    let copied = keep(file.take(about.len()), filename, &guest.turn.artifact_dir).await;
    copied.map_err(|error| RefusalKind::Io.because(format!("cannot keep a copy of {}: {error}", brief(source))))
}

async fn keep(mut file: Take<File>, filename: &str, artifact_dir: &Path) -> io::Result<PathBuf> {
    let folder = artifact_dir.join(uuid::Uuid::now_v7().simple().to_string());
    let target = folder.join(filename);
    let copying = tokio::task::spawn_blocking(move || {
        fs::create_dir_all(&folder)?;
        let mut copy = File::create_new(&target)?;
        io::copy(&mut file, &mut copy)?;
        copy.sync_all().map(|()| target)
    });
    copying.await.unwrap_or_else(|error| Err(error.into()))
}

fn open(guest: &Guest, source: &str) -> Answer<File> {
    let turn = &guest.turn;
    let path = normalized(&turn.workspace, Path::new(source));
    let outside = || {
        let message = format!("{}: only a file in the workspace or the session's folder can be sent", brief(source));
        guest.deny(None, source, message)
    };
    let top = [&turn.session_dir, &turn.workspace].into_iter().find(|top| path.starts_with(top)).ok_or_else(outside)?;
    let check = |path: &Path| {
        files::admit(guest, path, READ, false)?;
        let needed = files::needed(guest, path, READ).filter(|_| guest.component.is_packaged());
        if is_sensitive_path(path.strip_prefix(top).unwrap_or(path)) {
            Err(files::refused(guest, path, READ, Barrier::Sensitive))
        } else if (top != &turn.session_dir && !turn.mount_workspace)
            || needed.is_some_and(|one| !guest.component.grants().allows(&one))
        {
            Err(files::refused(guest, path, READ, Barrier::Ungranted))
        } else {
            Ok(())
        }
    };
    // Before the disk is asked, so that the answer says nothing of files out of reach; and again where any links lead.
    check(&path)?;
    let folder = Dir::open_ambient_dir(top, ambient_authority()).map_err(|error| unreadable(source, &error))?;
    let real = folder.canonicalize(path.strip_prefix(top).unwrap_or(&path)).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => outside(),
        _ => unreadable(source, &error),
    })?;
    let path = top.join(&real);
    check(&path)?;
    if guest.component.is_packaged() {
        files::used(guest, &path, READ);
    }
    let mut options = OpenOptions::new();
    options.read(true).follow(FollowSymlinks::No).nonblock(true);
    Ok(folder.open_with(real, &options).map_err(|error| unreadable(source, &error))?.into_std())
}

fn unreadable(source: &str, error: &io::Error) -> Refusal {
    RefusalKind::Io.because(format!("cannot send {}: {error}", brief(source)))
}
