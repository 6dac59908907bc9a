//! `demiurge mcp login` and `demiurge mcp logout`.

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use demiurge_agent::Runtime;
use demiurge_store::AuditEntry;
use demiurge_tools::mcp::{Login, LoginError, LoginOptions};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use crate::app::App;
use crate::error::{CommandError, CommandResult, Explain};
use crate::ui::Text;

const PATIENCE: Duration = Duration::from_secs(5 * 60);

/// Sign in to a remote server with OAuth
///
/// Opens the server's sign-in page, and keeps the tokens in the secret store, where they are refreshed as needed. If
/// the browser is on another machine, paste the address that it ends at.
#[derive(clap::Args)]
pub struct Args {
    /// The server, as `mcp list` names it
    id: String,
    /// A scope to ask for, in place of those that the server names; may be repeated
    #[arg(long)]
    scope: Vec<String>,
    /// The id of a client that you registered with the server yourself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The secret or variable that holds that client's secret
    #[arg(long, value_name = "NAME", requires = "client_id")]
    client_secret_env: Option<String>,
    /// Have the browser sent back to http://127.0.0.1:PORT/callback, in place of any free port
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address of the sign-in page
    #[arg(long)]
    no_browser: bool,
}

/// Forget the tokens of a remote server
#[derive(clap::Args)]
pub struct LogoutArgs {
    /// The server, as `mcp list` names it
    id: String,
}

pub async fn login(app: &App, args: Args) -> CommandResult {
    app.existing_home()?;
    let runtime = app.runtime(Default::default())?;
    let (core, id) = (runtime.core(app.core_flag())?, args.id.trim());
    let declared = core.mcp_servers.iter().find(|server| server.id == id);
    let declared = declared.ok_or(format!("the core `{}` has no MCP server `{id}`", core.id));
    let declared = declared.hint("`demiurge mcp list` shows its servers, and why any is left out")?;

    let port = args.port.unwrap_or(0);
    let socket =
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.context(format!("cannot listen on port {port}"))?;
    let redirect = Url::parse(&format!("http://{}/callback", socket.local_addr()?))?;
    let client_secret = args.client_secret_env.map(|name| secret(&runtime, &name)).transpose()?;
    let options =
        LoginOptions { redirect: redirect.clone(), client_id: args.client_id, client_secret, scopes: args.scope };
    let doing = format!("cannot sign in to `{id}`");
    let login = runtime.mcp().login(&core.id, declared, options).await.map_err(|error| match error {
        LoginError::NeedsClient => {
            CommandError::failed(error).hint("register one with it, and pass --client-id and --port")
        }
        error => error.into(),
    });
    let login = login.context(&doing)?;

    app.ui.note(format!("To sign in to `{id}`, open this page:"));
    app.ui.note(Text::new().accent(login.page.as_str()));
    if !args.no_browser {
        open_browser(&login.page, app.ui.is_interactive());
    }
    let address = tokio::time::timeout(PATIENCE, callback(app, &login, socket, redirect)).await;
    let address = address.map_err(|_| format!("{doing}: nobody came back from the page within five minutes"))?;
    login.finish(&address).await.context(&doing)?;
    record(&runtime, AuditEntry::by_operator("mcp.login", id).of_core(&core.id)).await?;
    app.ui.report(&json!({"ok": true, "core": core.id, "server": id}), |ui| ui.line(format!("Signed in to `{id}`.")))
}

pub async fn logout(app: &App, args: LogoutArgs) -> CommandResult {
    let (core, id) = (app.core_id(&app.existing_home()?)?, args.id.trim());
    let runtime = app.runtime(Default::default())?;
    if !runtime.mcp().logout(&core, id)? {
        return Err(format!("the core `{core}` is not signed in to an MCP server `{id}`").into());
    }
    record(&runtime, AuditEntry::by_operator("mcp.logout", id).of_core(&core)).await?;
    app.ui.report(&json!({"ok": true, "core": core, "server": id}), |ui| ui.line(format!("Signed out of `{id}`.")))
}

async fn record(runtime: &Runtime, entry: AuditEntry) -> CommandResult {
    Ok(runtime.store().write(|tx| tx.audit(entry)).await?)
}

fn secret(runtime: &Runtime, name: &str) -> CommandResult<String> {
    let value = runtime.secrets().get(name)?.ok_or("the secret that --client-secret-env names is not set");
    Ok(value.hint("give its name, after `demiurge secret set NAME`")?.expose_secret().trim().to_owned())
}

/// The address is on the screen too, so a failure needs no word.
fn open_browser(page: &Url, is_interactive: bool) {
    let usual = is_interactive.then(|| if cfg!(target_os = "macos") { "open" } else { "xdg-open" }.into());
    if let Some(program) = std::env::var_os("BROWSER").filter(|chosen| !chosen.is_empty()).or(usual) {
        let mut command = tokio::process::Command::new(program);
        _ = command.arg(page.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

/// The address that the browser is sent back to, as it arrives at `socket` or is pasted. Any program on this machine can
/// reach the socket, so one that is not from this sign-in is turned away, and ends nothing.
async fn callback(app: &App, login: &Login, socket: TcpListener, redirect: Url) -> Url {
    let (visits, mut visited) = mpsc::unbounded_channel::<(Uri, oneshot::Sender<bool>)>();
    let pages = axum::Router::new().route(
        redirect.path(),
        axum::routing::get(move |uri: Uri| async move {
            let (verdict, is_ours) = oneshot::channel();
            _ = visits.send((uri, verdict));
            match is_ours.await {
                Ok(true) => (StatusCode::OK, "You can close this page, and go back to the terminal."),
                _ => (StatusCode::BAD_REQUEST, "This is not the sign-in that Demiurge is waiting for."),
            }
        }),
    );
    tokio::spawn(axum::serve(socket, pages).into_future());
    let mut pasted = BufReader::new(tokio::io::stdin()).lines();
    loop {
        let (text, verdict) = tokio::select! {
            Some((uri, verdict)) = visited.recv() => (uri.to_string(), Some(verdict)),
            Ok(Some(line)) = pasted.next_line() => (line, None),
        };
        let address = redirect.join(text.trim()).ok().filter(|address| login.is_answered_by(address));
        match verdict {
            Some(verdict) => _ = verdict.send(address.is_some()),
            None if address.is_none() => app.ui.warn("that is not the address which this sign-in ends at"),
            None => {}
        }
        if let Some(address) = address {
            return address;
        }
    }
}
