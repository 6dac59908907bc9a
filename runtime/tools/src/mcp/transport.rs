//! The two ways to a server: a confined program's pipes, and HTTP under the egress policy.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use demiurge_egress::Access;
use demiurge_grants::{Capability, Grants, HostPattern, Name};
use demiurge_surface::McpServer;
use demiurge_surface::manifest::McpManifest;
use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::auth::AuthClient;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin};
use tokio_util::io::InspectReader;
use url::Url;

use super::connection::Target;
use super::variables::Variables;
use super::{Host, oauth};
use crate::native::cache::{InUse, prune_caches};
use crate::native::{CACHES, Confinement, Process, Traffic, met_a_closed_file};
use crate::text;

const LINE_BYTES: usize = 4096;
const REMEMBERED_LINES: usize = 5;

/// A running `stdio` server.
pub(super) struct Program {
    pub process: Process,
    pub traffic: Arc<Traffic>,
    /// The last lines that it wrote and that were not messages, on either output.
    remarks: Remarks,
    logging: tokio::task::JoinHandle<()>,
    _cache: Option<InUse>,
}

type Remarks = Arc<Mutex<VecDeque<String>>>;
type Pipes = (Box<dyn AsyncRead + Send + Unpin>, ChildStdin);

impl Program {
    pub(super) fn start(target: &Target<'_>) -> Result<(Self, Pipes, Arc<Variables>), String> {
        let &Target { host, declared, workspace, cache, bans, .. } = target;
        let McpServer { id, manifest, path, .. } = declared;
        let mut confinement = Confinement::new(&host.home, &host.config, &host.egress, workspace, bans.to_vec())
            .map_err(|error| error.to_string())?;
        let program = manifest.command.as_deref().unwrap_or_default();
        let mut command = confinement.command(demiurge_surface::expand_tilde(Path::new(program)));
        command.stdin(Stdio::piped());
        if let Some(cwd) = &manifest.cwd {
            let inside = |folder: &std::path::PathBuf| {
                folder.is_dir() && folder.starts_with(demiurge_surface::real_path(workspace))
            };
            let folder = workspace.join(cwd).canonicalize().ok().filter(inside);
            command.current_dir(folder.ok_or_else(|| format!("its `cwd`, {cwd}, is not a folder in the workspace"))?);
        }
        let in_use = InUse::new(cache);
        match &in_use {
            Ok(_) => {
                confinement = confinement.with_cache(cache);
                // npm reads its variables in either case.
                let unset =
                    CACHES.iter().filter(|(name, _)| !manifest.env.keys().any(|set| set.eq_ignore_ascii_case(name)));
                command.envs(unset.map(|(name, folder)| (name, cache.join(folder))));
            }
            Err(error) => tracing::warn!("the MCP server `{id}` runs without its cache {}: {error}", cache.display()),
        }
        let (variables, mut env) = (Variables::default(), Vec::new());
        for (name, value) in &manifest.env {
            env.push((name.as_str(), variables.expand(&manifest.template(value), &[], &host.secrets)?));
        }
        for argument in manifest.arguments() {
            command.arg(variables.expand(&argument, &env, &host.secrets)?);
        }
        variables.check_policy(|name| Some(Capability::named(Name::SecretBind, name)))?;
        command.envs(env);
        let variables = Arc::new(variables);
        let hidden = variables.clone();
        let traffic = Traffic::new(path, target.auditor.clone(), move |text| hidden.hide(text));
        let mut process = confinement.spawn(command, traffic.clone()).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("the program `{program}` was not found"),
            _ => with_advice(format!("the program `{program}` cannot be run: {error}")),
        })?;
        let child = &mut process.child;
        let (Some(input), Some(output), Some(errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("its pipes could not be opened".into());
        };
        let remarks = Remarks::default();
        let logging = tokio::spawn(log(id.to_owned(), errors, remarks.clone(), variables.clone()));
        let output = InspectReader::new(output, stray_lines(remarks.clone(), variables.clone()));
        // Not one of tokio's blocking threads, which an exit would wait for.
        let home = host.home.clone();
        _ = std::thread::Builder::new().spawn(move || prune_caches(&home));
        Ok((Self { process, traffic, remarks, logging, _cache: in_use.ok() }, (Box::new(output), input), variables))
    }

    /// Adds to a fault what the program last wrote, and how it ended if it has.
    pub(super) async fn explain(&mut self, fault: &str, closed: bool) -> String {
        let mut explained = fault.to_owned();
        if closed {
            // Its pipes close a moment before its last words and its status can be read.
            let ending = async {
                (self.process.child.wait().await, self.logging.is_finished() || (&mut self.logging).await.is_ok())
            };
            if let Ok((Ok(status), _)) = tokio::time::timeout(std::time::Duration::from_secs(2), ending).await {
                explained = format!("it ended ({status})");
            }
        }
        let remarks = Vec::from(self.remarks.lock().clone());
        let explained = with_advice(if remarks.is_empty() {
            explained
        } else {
            format!("{explained}, having written: {}", remarks.join(" | "))
        });
        match self.traffic.denials() {
            Some(denials) => format!("{explained}. {}", denials.trim_end_matches('.')),
            None => explained,
        }
    }
}

fn with_advice(fault: String) -> String {
    if met_a_closed_file(&fault) {
        format!(
            "{fault}. It is confined: list the folders that it needs under `confinement.read` or `confinement.write` in config.yaml"
        )
    } else {
        fault
    }
}

fn remember(remarks: &Remarks, line: &str) {
    let mut remarks = remarks.lock();
    if remarks.len() == REMEMBERED_LINES {
        remarks.pop_front();
    }
    remarks.push_back(text::excerpt(line, 300).into_owned());
}

async fn log(id: String, errors: ChildStderr, remarks: Remarks, variables: Arc<Variables>) {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    while (&mut errors).take(LINE_BYTES as u64).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        let said = variables.hide(String::from_utf8_lossy(&line).trim());
        if !said.is_empty() {
            tracing::info!("{id}: {said}");
            remember(&remarks, &said);
        }
        line.clear();
    }
}

/// The client skips what is not a message, since servers print banners. When a call then fails, those lines say why.
fn stray_lines(remarks: Remarks, variables: Arc<Variables>) -> impl FnMut(&[u8]) {
    let mut line = Vec::new();
    move |bytes| {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend(piece.iter().take(LINE_BYTES - line.len()));
            if piece.ends_with(b"\n") {
                let text = String::from_utf8_lossy(&line);
                let is_message = text.starts_with('{') && (line.len() == LINE_BYTES || text.contains("\"jsonrpc\""));
                if !is_message && !text.trim().is_empty() {
                    remember(&remarks, &variables.hide(text.trim()));
                }
                line.clear();
            }
        }
    }
}

pub(super) fn address(host: &Host, manifest: &McpManifest, variables: &Variables) -> Result<Url, String> {
    let url = variables.expand(&manifest.template(manifest.url.as_deref().unwrap_or_default()), &[], &host.secrets)?;
    Url::parse(&url).map_err(|error| format!("its `url` cannot be read: {error}"))
}

/// The declaration names the host as a grant would, so it opens that host and nothing else.
pub(super) async fn http(
    host: &Arc<Host>,
    core: &str,
    declared: &McpServer,
) -> Result<(StreamableHttpClientTransport<AuthClient<reqwest::Client>>, Arc<Variables>), String> {
    let (manifest, variables) = (&declared.manifest, Arc::<Variables>::default());
    let url = address(host, manifest, &variables)?;
    let grants: Grants = HostPattern::of(&url).map(Capability::fetch).into_iter().collect();
    let client = host.egress.client_for(&url, Access::Granted(&grants)).await;
    let client = client.map_err(|error| variables.hide(&error.to_string()))?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    for (name, value) in &manifest.headers {
        let value = HeaderValue::try_from(variables.expand(&manifest.template(value), &[], &host.secrets)?.trim());
        let header = HeaderName::try_from(name).ok().filter(|name| name != "host").zip(value.ok());
        let (name, mut value) = header.ok_or_else(|| format!("its header `{name}` cannot be sent"))?;
        value.set_sensitive(true);
        config.custom_headers.insert(name, value);
    }
    variables.check_policy(|name| Some(Capability::secret_use(name, HostPattern::of(&url)?)))?;
    let client = AuthClient::new(client, oauth::authorization(host, core, declared, &url, &variables).await?);
    Ok((StreamableHttpClientTransport::with_client(client, config), variables))
}
