//! The two ways to a server: a confined program's pipes, and HTTP under the egress policy.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use demiurge_egress::Access;
use demiurge_grants::{Capability, Grants, HostPattern};
use demiurge_surface::manifest::McpManifest;
use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin};
use tokio_util::io::InspectReader;
use url::Url;

use super::Host;
use super::variables::Variables;
use crate::native::{Confinement, Process};
use crate::text;

const LINE_BYTES: usize = 4096;
const REMEMBERED_LINES: usize = 5;

/// A running `stdio` server.
pub(super) struct Program {
    pub process: Process,
    /// The last lines that it wrote and that were not messages, on either output.
    remarks: Remarks,
    logging: tokio::task::JoinHandle<()>,
}

type Remarks = Arc<Mutex<VecDeque<String>>>;
type Pipes = (Box<dyn AsyncRead + Send + Unpin>, ChildStdin);

impl Program {
    pub(super) fn start(
        host: &Host,
        id: &str,
        manifest: &McpManifest,
        workspace: &Path,
    ) -> Result<(Self, Pipes, Arc<Variables>), String> {
        let confinement = Confinement::new(&host.home, &host.config, workspace).map_err(|error| error.to_string())?;
        let program = manifest.command.as_deref().unwrap_or_default();
        let mut command = confinement.command(demiurge_surface::expand_tilde(Path::new(program)));
        command.args(&manifest.args).stdin(Stdio::piped());
        if let Some(cwd) = &manifest.cwd {
            let inside = |folder: &std::path::PathBuf| {
                folder.is_dir() && folder.starts_with(demiurge_surface::real_path(workspace))
            };
            let folder = workspace.join(cwd).canonicalize().ok().filter(inside);
            command.current_dir(folder.ok_or_else(|| format!("its `cwd`, {cwd}, is not a folder in the workspace"))?);
        }
        let mut variables = Variables::default();
        for (name, value) in &manifest.env {
            command.env(name, variables.expand(value, &host.secrets)?);
        }
        let mut process = confinement.spawn(command).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("the program `{program}` was not found"),
            _ => with_advice(format!("the program `{program}` cannot be run: {error}")),
        })?;
        let child = &mut process.child;
        let (Some(input), Some(output), Some(errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("its pipes could not be opened".into());
        };
        let (remarks, variables) = (Remarks::default(), Arc::new(variables));
        let logging = tokio::spawn(log(id.to_owned(), errors, remarks.clone(), variables.clone()));
        let output = InspectReader::new(output, stray_lines(remarks.clone(), variables.clone()));
        Ok((Self { process, remarks, logging }, (Box::new(output), input), variables))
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
        with_advice(if remarks.is_empty() {
            explained
        } else {
            format!("{explained}, having written: {}", remarks.join(" | "))
        })
    }
}

fn with_advice(fault: String) -> String {
    if fault.contains("Permission denied") || fault.contains("EACCES") {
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
            tracing::info!(target: "mcp", server = id, "{}", said.escape_debug());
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

/// The declaration names the host as a grant would, so it opens that host and nothing else.
pub(super) async fn http(
    host: &Host,
    manifest: &McpManifest,
) -> Result<(StreamableHttpClientTransport<reqwest::Client>, Arc<Variables>), String> {
    let url = Url::parse(manifest.url.as_deref().unwrap_or_default())
        .map_err(|error| format!("its `url` cannot be read: {error}"))?;
    let grants: Grants = HostPattern::of(&url).map(Capability::fetch).into_iter().collect();
    let client = host.egress.client_for(&url, Access::Granted(&grants)).await.map_err(|error| error.to_string())?;
    let (mut config, mut variables) =
        (StreamableHttpClientTransportConfig::with_uri(url.as_str()), Variables::default());
    for (name, value) in &manifest.headers {
        let value = HeaderValue::try_from(variables.expand(value, &host.secrets)?.trim());
        let header = HeaderName::try_from(name).ok().filter(|name| name != "host").zip(value.ok());
        let (name, mut value) = header.ok_or_else(|| format!("its header `{name}` cannot be sent"))?;
        value.set_sensitive(true);
        config.custom_headers.insert(name, value);
    }
    Ok((StreamableHttpClientTransport::with_client(client, config), Arc::new(variables)))
}
