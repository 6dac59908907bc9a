//! Signing in to a remote server with OAuth. The tokens live in the secret store, and every request goes through egress.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use demiurge_egress::{Access, Egress, Request, SecretError};
use demiurge_grants::{Capability, Grants, HostPattern, Name};
use demiurge_surface::manifest::Transport;
use demiurge_surface::{McpServer, plain_tool_name};
use rmcp::transport::auth::{
    AuthError, AuthorizationCallback, AuthorizationManager, CredentialRefreshGuard, CredentialStore, OAuthClientConfig,
    OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRedirectPolicy, OAuthHttpRequest, StoredCredentials,
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::variables::Variables;
use super::{Host, Pool, transport};
use crate::text;

const REQUEST_TIME: Duration = Duration::from_secs(30);
const RESPONSE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("only a `streamable_http` server has a sign-in; a program takes its credentials from `env`")]
    NotRemote,
    #[error("its declaration sends an `Authorization` header; remove that to sign in instead")]
    HasHeader,
    #[error("it does not let clients register themselves")]
    NeedsClient,
    /// In words that hold none of the declaration's secrets.
    #[error("{0}")]
    Failed(String),
}

/// What the operator chooses for a sign-in.
pub struct LoginOptions {
    /// Where the browser is sent afterwards.
    pub redirect: Url,
    /// Of a client that was registered by hand. Without it, one is registered now.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// Without any, those that the server asks for.
    pub scopes: Vec<String>,
}

/// A sign-in that waits for the person to come back from their browser.
pub struct Login {
    manager: AuthorizationManager,
    variables: Arc<Variables>,
    /// The page at which they agree.
    pub page: Url,
}

impl Pool {
    /// Finds the server's authorisation server, and registers with it. Nothing is stored until [`Login::finish`].
    pub async fn login(&self, core: &str, declared: &McpServer, options: LoginOptions) -> Result<Login, LoginError> {
        if declared.manifest.transport != Transport::StreamableHttp {
            return Err(LoginError::NotRemote);
        }
        if sends_own_header(declared) {
            return Err(LoginError::HasHeader);
        }
        let variables = Arc::<Variables>::default();
        let failed = |error: AuthError| LoginError::Failed(explained(&error, &variables));
        let url = transport::address(&self.host, &declared.manifest, &variables).map_err(LoginError::Failed)?;
        let mut manager = manager(&self.host, &url).await.map_err(failed)?;
        let metadata = manager.resolve_metadata().await.map_err(failed)?.metadata;
        let can_register = metadata.registration_endpoint.is_some();
        manager.set_metadata(metadata);

        let LoginOptions { redirect, client_id, client_secret, scopes } = options;
        let scopes = if scopes.is_empty() { manager.select_initial_scopes(&[]).await } else { scopes };
        let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let client_secret = match client_id {
            Some(id) => {
                manager.configure_client(client(id, client_secret.clone(), &redirect)).map_err(failed)?;
                client_secret
            }
            None if !can_register => return Err(LoginError::NeedsClient),
            None => {
                manager.register_client("Demiurge", redirect.as_str(), &scopes).await.map_err(failed)?.client_secret
            }
        };
        manager
            .set_credential_store(Vault { client_secret, ..Vault::new(&self.host, core, declared, &url, &variables) });
        let page = manager.get_authorization_url(&scopes).await.map_err(failed)?;
        // The page is handed to a browser, which would open any other kind of address with some program.
        let page = Url::parse(&page).ok().filter(|page| is_protected(page, &url));
        let page = page.ok_or_else(|| LoginError::Failed("its sign-in page is not an https address".into()))?;
        Ok(Login { manager, variables, page })
    }

    /// Forgets the server's tokens, and says whether there were any.
    pub fn logout(&self, core: &str, id: &str) -> Result<bool, SecretError> {
        self.host.secrets.remove(&secret_name(core, id))
    }
}

impl Login {
    /// Whether the browser came to `address` from this very sign-in.
    pub fn is_answered_by(&self, address: &Url) -> bool {
        parameter(address, "state") == parameter(&self.page, "state")
    }

    /// Trades the code in the address that the browser came to for tokens, and stores them.
    pub async fn finish(self, address: &Url) -> Result<(), LoginError> {
        if let Some(error) = parameter(address, "error_description").or_else(|| parameter(address, "error")) {
            return Err(LoginError::Failed(format!("the sign-in was refused: {}", text::excerpt(&error, 300))));
        }
        let failed = |error: AuthError| LoginError::Failed(explained(&error, &self.variables));
        let answer = AuthorizationCallback::from_redirect_url(address.as_str()).map_err(failed)?;
        let (code, state, issuer) = (&answer.code, &answer.csrf_token, answer.issuer.as_deref());
        self.manager.exchange_code_for_token_with_issuer(code, state, issuer).await.map(drop).map_err(failed)
    }
}

/// What gives a connection its tokens and refreshes them. Without a sign-in, it has none and sends nothing.
pub(super) async fn authorization(
    host: &Arc<Host>,
    core: &str,
    declared: &McpServer,
    url: &Url,
    variables: &Arc<Variables>,
) -> Result<AuthorizationManager, String> {
    let restore = async {
        let (mut manager, vault) = (manager(host, url).await?, Vault::new(host, core, declared, url, variables));
        if sends_own_header(declared) || declared.manifest.is_from_client {
            return Ok(manager);
        }
        let Some(Saved { client_secret, credentials, .. }) = vault.read()? else { return Ok(manager) };
        manager.set_credential_store(Vault { client_secret: client_secret.clone(), ..vault });
        if !manager.initialize_from_store().await? {
            let login = format!("demiurge mcp login {}", declared.id);
            return Err(AuthError::MetadataError(format!("its authorisation server has changed; run `{login}`")));
        }
        manager.configure_client(client(credentials.client_id, client_secret, url))?;
        Ok(manager)
    };
    restore.await.map_err(|error: AuthError| format!("its sign-in cannot be used: {}", explained(&error, variables)))
}

async fn manager(host: &Host, url: &Url) -> Result<AuthorizationManager, AuthError> {
    // The server says where to go next, so of all that is not public only its own host is open.
    let own = HostPattern::of(url).map(|own| Capability::fetch(own.any_port()));
    let grants = own.into_iter().chain([Capability::bare(Name::NetworkFetch)]).collect();
    let requests = Requests { egress: host.egress.clone(), grants, server: url.clone() };
    AuthorizationManager::new_with_oauth_http_client(url.as_str(), Arc::new(requests)).await
}

fn client(id: String, secret: Option<String>, redirect: &Url) -> OAuthClientConfig {
    let mut client = OAuthClientConfig::new(id, redirect.as_str());
    client.client_secret = secret;
    client
}

fn sends_own_header(declared: &McpServer) -> bool {
    declared.manifest.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

/// Plain HTTP is good enough only for the host that the operator chose to reach in that way.
fn is_protected(url: &Url, server: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == server.scheme() && url.host() == server.host())
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn explained(error: &AuthError, variables: &Variables) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    text::excerpt(&variables.hide(&text), 1000).into_owned()
}

/// No `${NAME}` can hold a `:`, so no declaration can name this secret.
fn secret_name(core: &str, id: &str) -> String {
    format!("mcp:{core}:{}/oauth", plain_tool_name(id, "mcp"))
}

/// A sign-in as the secret store has it.
#[derive(Serialize, Deserialize)]
struct Saved {
    /// The server's address and package. A declaration that takes over the id does not get the tokens.
    audience: (Url, Option<String>),
    client_secret: Option<String>,
    credentials: StoredCredentials,
}

/// One server's entry in the secret store. It is read for each request, since another process may have refreshed it.
struct Vault {
    host: Arc<Host>,
    name: String,
    audience: (Url, Option<String>),
    client_secret: Option<String>,
    /// Learns each token, so that none is shown if the server quotes it.
    variables: Arc<Variables>,
}

impl Vault {
    fn new(host: &Arc<Host>, core: &str, declared: &McpServer, url: &Url, variables: &Arc<Variables>) -> Self {
        let audience = (url.clone(), declared.package.as_ref().map(ToString::to_string));
        let name = secret_name(core, &declared.id);
        Self { host: host.clone(), name, audience, client_secret: None, variables: variables.clone() }
    }

    fn read(&self) -> Result<Option<Saved>, AuthError> {
        let Some(text) = self.host.secrets.get(&self.name).map_err(unstored)? else { return Ok(None) };
        // The parser's own message could quote a token.
        let saved: Saved = serde_json::from_str(text.expose_secret())
            .map_err(|_| unstored(format!("the secret {} is damaged; sign in again", self.name)))?;
        self.hide(&saved.credentials);
        Ok(Some(saved).filter(|saved| saved.audience == self.audience))
    }

    fn hide(&self, credentials: &StoredCredentials) {
        let tokens = serde_json::to_value(&credentials.token_response).unwrap_or_default();
        for token in ["access_token", "refresh_token"].into_iter().filter_map(|kind| tokens[kind].as_str()) {
            self.variables.remember("OAUTH_TOKEN", token);
        }
    }
}

fn unstored(cause: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(cause.to_string())
}

#[async_trait]
impl CredentialStore for Vault {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read()?.map(|saved| saved.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.hide(&credentials);
        let saved = Saved { audience: self.audience.clone(), client_secret: self.client_secret.clone(), credentials };
        let (host, name, text) =
            (self.host.clone(), self.name.clone(), serde_json::to_string(&saved).map_err(unstored)?);
        tokio::task::spawn_blocking(move || host.secrets.set(&name, &text)).await.map_err(unstored)?.map_err(unstored)
    }

    /// Only `mcp logout` removes a sign-in, so that one faulty answer of the server does not cost it.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// A refresh token is often good for one use, so two processes must not both spend it.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        Ok(Some(CredentialRefreshGuard::new(self.host.store.lock(&self.name).await.map_err(unstored)?)))
    }
}

/// Makes the requests of discovery, registration and token exchange.
struct Requests {
    egress: Egress,
    grants: Grants,
    server: Url,
}

impl OAuthHttpClient for Requests {
    fn execute(&self, wanted: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let (head, body) = wanted.request.into_parts();
            let url = Url::parse(&head.uri.to_string())?;
            if !is_protected(&url, &self.server) {
                return Err(format!("{} is not an https address", url.origin().ascii_serialization()).into());
            }
            let headers = head.headers.iter();
            let request = Request {
                headers: headers
                    .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())))
                    .collect(),
                body: body.into(),
                timeout: REQUEST_TIME,
                follow_redirects: wanted.redirect_policy == OAuthHttpRedirectPolicy::Follow,
                body_limit: RESPONSE_BYTES,
                ..Request::new(head.method.as_str(), url)
            };
            let answer = self.egress.fetch(request, Access::Granted(&self.grants), &[]).await?;
            let response = http::Response::builder().status(answer.status);
            let response = answer.headers.into_iter().fold(response, |all, (name, value)| all.header(name, value));
            Ok(response.body(answer.body)?)
        })
    }
}
