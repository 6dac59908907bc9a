//! `demiurge mcp serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, absolute};

use demiurge_gateway::http::Listener;
use demiurge_serve::mcp::{HTTP_PATH, Http, Options, TOKEN_NAME};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::app::App;
use crate::args::TurnFlags;
use crate::error::{CommandResult, Explain};
use crate::service;

/// Offer the core's tools, and its skills as prompts, to an MCP client
///
/// Its authored and packaged tools run in the sandbox and pass the gate, with no model involved. The client's session
/// counts as untrusted and private. Without --http, standard input and output carry the protocol.
#[derive(clap::Args)]
pub struct Args {
    /// Also offer this built-in tool, or `ask_core`, which holds a whole turn with the core; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tool: Vec<String>,
    /// Approve every call of this tool in advance, or with TOOL:guarded those that `guarded` allows; may be repeated
    #[arg(long, value_name = "TOOL")]
    approve: Vec<String>,
    /// Serve streamable HTTP at this port or address, to clients that send the token in DEMIURGE_MCP_TOKEN
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "8790", value_parser = address)]
    http: Option<SocketAddr>,
    /// A name by which clients reach it, besides localhost and IP addresses; may be repeated
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
    /// A web page that may call it with the token, such as https://app.example.com; may be repeated
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    allow_origin: Vec<String>,
    /// Print the entry for a client's mcp.json, with the other flags in it, and serve nothing
    #[arg(long)]
    print_config: bool,
    #[command(flatten)]
    turn: TurnFlags,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    match text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse().map_err(|_| "give a port, or an address such as 127.0.0.1:8790".into()),
    }
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let named = args.tool.iter().map(|name| name.trim().to_owned()).collect();
    let approved = app.approved(&args.approve);
    let options = Options { core: app.core_flag().map(String::from), named, approved };
    if args.print_config {
        let entry = match args.http {
            Some(address) => remote_entry(address),
            None => local_entry(app, &options, app.turn_flags(args.turn.clone()))?,
        };
        let snippet = json!({"mcpServers": {options.core.as_deref().unwrap_or("demiurge"): entry}});
        // Most clients show no more of a server that cannot start than that it failed.
        demiurge_serve::mcp::check(app.runtime_here(args.turn)?, options).await?;
        return app.ui.report(&snippet, |ui| ui.document(&format!("{snippet:#}\n")));
    }
    let stop = service::stop_token()?;
    let Some(address) = args.http else {
        app.ui.reserve_output();
        return Ok(demiurge_serve::mcp::stdio(app.runtime_here(args.turn)?, options, stop).await?);
    };
    let (descriptors, runtime) = (service::raise_descriptor_limit(), app.runtime_here(args.turn)?);
    let mut server = Http::new(runtime.clone(), options, &stop)?;
    (server.hosts, server.origins) = (args.allow_host, args.allow_origin);
    let socket = TcpListener::bind(address).await.context(format!("cannot listen on {address}"))?;
    app.ui.note(format!("Serving MCP at http://{}{HTTP_PATH}", socket.local_addr()?));
    server.serve(Listener::new(socket, &runtime.config().limits, descriptors)).await;
    Ok(())
}

fn remote_entry(mut address: SocketAddr) -> Value {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let headers = json!({"Authorization": format!("Bearer ${{{TOKEN_NAME}}}")});
    json!({"type": "http", "url": format!("http://{address}{HTTP_PATH}"), "headers": headers})
}

/// A client starts its servers in any folder and with few variables, so every path is written out in full.
fn local_entry(app: &App, options: &Options, turn: TurnFlags) -> CommandResult<Value> {
    let whole = |path: &Path| absolute(path).map(|path| path.display().to_string());
    let TurnFlags { provider, model, fake_script, workspace, timezone } = turn;
    let single = [
        ("--home", Some(whole(app.home()?.root())?)),
        ("--core", options.core.clone()),
        ("--workspace", workspace.as_deref().map(whole).transpose()?),
        ("--provider", provider),
        ("--model", model),
        ("--fake-script", fake_script.as_deref().map(whole).transpose()?),
        ("--timezone", timezone),
    ];
    let mut words = vec!["mcp".to_owned(), "serve".to_owned()];
    words.extend(single.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten());
    words.extend(options.named.iter().flat_map(|name| ["--tool".to_owned(), name.clone()]));
    words.extend(options.approved.iter().flat_map(|name| ["--approve".to_owned(), name.clone()]));
    Ok(json!({"command": std::env::current_exe()?.display().to_string(), "args": words}))
}
