//! Watching a mailbox over one lasting IMAP connection.

use std::error::Error;
use std::fmt::Debug;
use std::time::Duration;

use async_imap::error::Error as ImapError;
use async_imap::types::Fetch;
use demiurge_surface::channels::EmailSettings;
use futures::TryStreamExt;
use mail_parser::MessageParser;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::{Email, Login, failure, letter};
use crate::channel::ChannelError;
use crate::channels::setup::{Setup, SetupError};
use crate::context::Incoming;
use crate::inbox::Inbox;
use crate::records::Cursor;

const LARGEST_MAIL: u32 = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(120);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Debug {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Debug> Stream for T {}

type Session = async_imap::Session<Box<dyn Stream>>;

pub struct Imap {
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
    login: Login,
    mailbox: String,
    interval: Duration,
}

/// One step of the protocol, which a server that hangs cannot hold for ever.
async fn step<T, E: Error + 'static>(what: &str, work: impl Future<Output = Result<T, E>>) -> Result<T, ChannelError> {
    let outcome = match tokio::time::timeout(TIMEOUT, work).await {
        Ok(outcome) => outcome.map_err(|error| failure::cause(&error)),
        Err(_) => Err(format!("no answer in {} s", TIMEOUT.as_secs())),
    };
    outcome.map_err(|cause| ChannelError::Failed(format!("IMAP {what} failed: {cause}")))
}

async fn fetch(session: &mut Session, uid: u32, items: &str) -> Result<Option<Fetch>, ChannelError> {
    let all = async { session.uid_fetch(uid.to_string(), items).await?.try_collect::<Vec<_>>().await };
    // A server may mix in changes of flags, which have no size.
    Ok(step("fetch", all).await?.into_iter().find(|mail| mail.uid == Some(uid) && mail.size.is_some()))
}

/// Names this program (RFC 2971), without which NetEase's servers open no mailbox. Others may refuse the command.
async fn identify(session: &mut Session) -> Result<(), ImapError> {
    let offered = session.capabilities().await?;
    if !offered.is_empty() && !offered.has_str("ID") {
        return Ok(());
    }
    let command = concat!(r#"ID ("name" "Demiurge" "version" ""#, env!("CARGO_PKG_VERSION"), r#"")"#);
    match session.run_command_and_check_ok(command).await {
        Err(ImapError::No(_) | ImapError::Bad(_)) => Ok(()),
        outcome => outcome,
    }
}

impl Imap {
    pub(super) fn new(settings: &EmailSettings, login: Login, setup: &Setup) -> Result<Self, SetupError> {
        let host = settings.imap_host.as_deref().ok_or("`imap_host` is missing")?.trim().to_owned();
        Ok(Self {
            host,
            port: settings.imap_port,
            tls: settings.imap_tls.then(|| setup.egress.tls()).transpose()?.map(TlsConnector::from),
            login,
            mailbox: settings.mailbox.clone(),
            interval: Duration::from_secs(settings.poll_interval.max(1).into()),
        })
    }

    async fn connect(&self) -> Result<Session, ChannelError> {
        let socket = step("connection", TcpStream::connect((&*self.host, self.port))).await?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => {
                let name = step("host name", async { ServerName::try_from(self.host.clone()) }).await?;
                Box::new(step("TLS", tls.connect(name, socket)).await?)
            }
            None => Box::new(socket),
        };
        let mut client = async_imap::Client::new(stream);
        step("greeting", client.read_response()).await?;
        let login = client.login(self.login.user.expose(), self.login.password.expose());
        let mut session = step("login", async { login.await.map_err(|(error, _)| error) }).await?;
        step("ID", identify(&mut session)).await?;
        Ok(session)
    }

    /// A mail is marked as read once it is stored. One that is not for the agent is left unread, behind the cursor.
    pub async fn watch(&self, channel: &Email, inbox: &Inbox) -> Result<(), ChannelError> {
        let mut session = self.connect().await?;
        let validity = step("select", session.select(&self.mailbox)).await?.uid_validity.unwrap_or_default();
        let scope = format!("{} {} {} {validity}", self.host, self.login.user.expose(), self.mailbox);
        let mut last: u32 = inbox.cursor(&scope)?.and_then(|uid| uid.parse().ok()).unwrap_or(0);
        loop {
            let unread = step("search", session.uid_search(format!("UNSEEN UID {}:*", last.saturating_add(1)))).await?;
            // `N:*` also matches the newest mail when that is below N.
            let mut uids: Vec<u32> = unread.into_iter().filter(|uid| *uid > last).collect();
            uids.sort_unstable();
            inbox.connected(&format!("watching {} on {}", self.mailbox, self.host));
            for uid in uids {
                let message = read(&mut session, uid, channel, inbox).await?;
                let is_taken = message.is_some();
                inbox
                    .accept(Vec::from_iter(message), Some(Cursor { scope: scope.clone(), position: uid.to_string() }))
                    .await?;
                last = uid;
                if is_taken {
                    step("store", session.run_command_and_check_ok(format!(r"UID STORE {uid} +FLAGS.SILENT (\Seen)")))
                        .await?;
                }
            }
            tokio::time::sleep(self.interval).await;
            step("noop", session.noop()).await?;
            while session.unsolicited_responses.try_recv().is_ok() {}
        }
    }
}

/// The headers are judged first, so that a stranger's mail is never downloaded.
async fn read(
    session: &mut Session,
    uid: u32,
    channel: &Email,
    inbox: &Inbox,
) -> Result<Option<Incoming>, ChannelError> {
    let head = fetch(session, uid, "(UID RFC822.SIZE BODY.PEEK[HEADER])").await?;
    let Some(headers) = head.as_ref().and_then(|head| MessageParser::default().parse_headers(head.header()?)) else {
        inbox.log_ignored(&format!("the mail with the UID {uid}, whose headers could not be read"));
        return Ok(None);
    };
    let Ok(sender) = channel.screen.sender(&headers).inspect_err(|who| inbox.log_ignored(who)) else { return Ok(None) };
    let route = letter::route(&headers, &sender);
    let refuse = |cause: &str| inbox.notify(&route, format!("Your mail was not read: {cause}."));
    if head.as_ref().and_then(|head| head.size) > Some(LARGEST_MAIL) {
        refuse(&format!("it is past the limit of {} MiB", LARGEST_MAIL >> 20));
        return Ok(None);
    }
    let whole = fetch(session, uid, "(UID RFC822.SIZE BODY.PEEK[])").await?;
    let last_answer = channel.last_answers.lock().get(&sender).cloned();
    let reading = tokio::task::spawn_blocking(move || {
        let mail = MessageParser::default().parse(whole.as_ref()?.body()?)?;
        Some(letter::inbound(&mail, sender, last_answer.as_deref()))
    });
    let message = reading.await.ok().flatten();
    if message.is_none() {
        refuse("the mail server did not hand it over in a form that can be read. Please send it again");
    }
    Ok(message)
}
