//! A Python package index, through the simple API in its JSON form (PEP 691) or its HTML one (PEP 503).

use std::sync::LazyLock;
use std::time::Duration;

use demiurge_egress::{Access, Egress, Request, Response};
use demiurge_grants::web_url;
use demiurge_surface::{Config, Env, Policy};
use pep508_rs::PackageName;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;
use url::Url;

use super::{Error, Result};

const PUBLIC_INDEX: &str = "https://pypi.org/simple";
const FORMS: &str = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1";

type Answer = std::result::Result<Response, demiurge_egress::Error>;

pub struct Index {
    url: Url,
    egress: Egress,
}

/// One file of a project.
#[derive(Clone)]
pub struct Offer {
    pub file: String,
    pub url: Url,
    pub sha256: Option<String>,
    pub requires_python: Option<String>,
    pub yanked: bool,
}

impl Index {
    /// The first of `--index-url`, `dependencies.index_url`, `PIP_INDEX_URL` and the public index.
    pub fn new(flag: Option<&str>, config: &Config, env: &Env) -> Result<Self> {
        let written =
            flag.or(config.dependencies.index_url.as_deref()).or(env.get("PIP_INDEX_URL")).unwrap_or(PUBLIC_INDEX);
        let url = web_url(&format!("{}/", written.trim().trim_end_matches('/')));
        let url = url.ok_or_else(|| Error::Index {
            index: "of --index-url, dependencies.index_url or PIP_INDEX_URL".into(),
            cause: "its address does not start with http:// or https://".into(),
        })?;
        Ok(Self { url, egress: Egress::new(&config.network, env) })
    }

    /// No files if the index has no such project.
    pub(super) async fn offers(&self, name: &PackageName) -> Result<Vec<Offer>> {
        Policy::current().check_index(&self.url)?;
        let page = self.url.join(&format!("{name}/")).map_err(|error| self.fault(error))?;
        let Some(response) = self.found(self.get(page, FORMS).await)? else { return Ok(Vec::new()) };
        let base = Url::parse(&response.url).map_err(|error| self.fault(error))?;
        if !response.header("content-type").is_some_and(|kind| kind.contains("json")) {
            return Ok(links(&response.into_text().await, &base));
        }
        let project: Value = serde_json::from_slice(&response.body).map_err(|error| self.fault(error))?;
        let offers = project["files"].as_array().into_iter().flatten().filter_map(|file| {
            Some(Offer {
                file: file["filename"].as_str()?.into(),
                url: base.join(file["url"].as_str()?).ok()?,
                sha256: file["hashes"]["sha256"].as_str().map(String::from),
                requires_python: file["requires-python"].as_str().map(String::from),
                yanked: !matches!(file["yanked"], Value::Null | Value::Bool(false)),
            })
        });
        Ok(offers.collect())
    }

    /// `None` if the file is too large to fetch.
    pub(super) async fn download(&self, offer: &Offer) -> Result<Option<Vec<u8>>> {
        let answer = match self.get(offer.url.clone(), "*/*").await {
            Err(demiurge_egress::Error::TooLarge { .. }) => return Ok(None),
            answer => self.found(answer)?,
        };
        Ok(Some(answer.ok_or_else(|| self.fault(format!("it lists {}, and does not have it", offer.file)))?.body))
    }

    async fn get(&self, mut url: Url, accept: &str) -> Answer {
        if url.origin() == self.url.origin() && url.username().is_empty() {
            // Neither fails for an http URL.
            let _ = (url.set_username(self.url.username()), url.set_password(self.url.password()));
        }
        let request = Request {
            headers: vec![("accept".into(), accept.into())],
            timeout: Duration::from_secs(600),
            idle_timeout: Some(Duration::from_secs(60)),
            ..Request::new("GET", url)
        };
        self.egress.fetch(request, Access::Private, &[]).await
    }

    /// `None` if the index has no such thing.
    fn found(&self, answer: Answer) -> Result<Option<Response>> {
        let response = answer.map_err(|error| self.fault(error))?;
        match response.status {
            200 => Ok(Some(response)),
            404 => Ok(None),
            status => Err(self.fault(format!("it answered {status} {}", response.reason))),
        }
    }

    /// Its origin alone, as the rest of the address may hold a password.
    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn fault(&self, cause: impl ToString) -> Error {
        Error::Index { index: self.origin(), cause: cause.to_string() }
    }
}

pub fn links(html: &str, base: &Url) -> Vec<Offer> {
    static ANCHOR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?i)<a\s((?:"[^"]*"|'[^']*'|[^>"'])*)>"#).expect("valid"));
    static ATTRIBUTE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)(?:\s*=\s*("[^"]*"|'[^']*'|\S+))?"#).expect("valid"));
    let offers = ANCHOR.captures_iter(html).filter_map(|anchor| {
        let attribute = |name: &str| {
            let found = ATTRIBUTE.captures_iter(&anchor[1]).find(|found| found[1].eq_ignore_ascii_case(name))?;
            let value = found.get(2).map_or("", |value| value.as_str().trim_matches(['"', '\'']));
            Some(value.replace("&gt;", ">").replace("&lt;", "<").replace("&amp;", "&"))
        };
        let url = base.join(&attribute("href")?).ok()?;
        Some(Offer {
            file: percent_decode_str(url.path_segments()?.next_back()?).decode_utf8().ok()?.into_owned(),
            sha256: url.fragment().and_then(|fragment| fragment.strip_prefix("sha256=")).map(String::from),
            requires_python: attribute("data-requires-python"),
            yanked: attribute("data-yanked").is_some(),
            url,
        })
    });
    offers.collect()
}
