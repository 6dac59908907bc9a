//! The entries of the policy's lists of providers, repositories, indexes and folders, and what each one holds.

use std::fmt;
use std::path::{Path, PathBuf};

use url::Url;

use crate::real_path;

/// The name of the repository that is part of the program.
pub(super) const BUILTIN: &str = "builtin";

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Place {
    Name(String),
    /// With its links resolved.
    Folder(PathBuf),
    /// Without a user, a password, a query or a final `/` or `.git`.
    Address(Url),
}

impl Place {
    pub fn folder(path: &Path) -> Option<Self> {
        path.is_absolute().then(|| Self::Folder(real_path(path)))
    }

    /// Reads a URL, or Git's `USER@HOST:PATH`. There is none for text that another program could take to lead elsewhere.
    pub fn address(text: &str) -> Option<Self> {
        let text = text.trim();
        let is_ambiguous =
            ["\\", "?", "#", "%2f", "%5c", "*"].iter().any(|sign| text.to_ascii_lowercase().contains(sign));
        let url = match text.split_once(':').filter(|_| !is_ambiguous)? {
            (_, rest) if rest.starts_with("//") => Url::parse(text),
            (host, path) if host.contains('@') && !host.contains('/') => Url::parse(&format!("ssh://{host}/{path}")),
            _ => return None,
        };
        let mut url = url.ok()?;
        if url.scheme() == "file" {
            return Self::folder(&url.to_file_path().ok()?);
        }
        let (host, path) = (url.host_str()?.to_ascii_lowercase(), url.path().trim_end_matches('/').to_owned());
        url.set_host(Some(&host)).ok()?;
        url.set_path(path.strip_suffix(".git").unwrap_or(&path));
        url.set_password(None).and(url.set_username("")).ok()?;
        Some(Self::Address(url))
    }

    /// Whether `other` is this place, or lies below it.
    pub fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder(own), Self::Folder(other)) => other.starts_with(own),
            (Self::Address(own), Self::Address(other)) => {
                (own.scheme(), own.host_str(), own.port()) == (other.scheme(), other.host_str(), other.port())
                    && Path::new(other.path()).starts_with(own.path())
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "`{name}`"),
            Self::Folder(folder) => write!(f, "{}", folder.display()),
            Self::Address(url) => f.write_str(url.as_str()),
        }
    }
}
