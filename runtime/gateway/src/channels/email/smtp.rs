//! Writing a reply as a mail and sending it. The reply's text is only ever the body.

use std::time::Duration;

use demiurge_surface::channels::EmailSettings;
use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Attachment, Body, Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use super::{Login, failure, one_line};
use crate::api;
use crate::channel::{ChannelError, artifact_bytes};
use crate::channels::setup::{Setup, SetupError};
use crate::message::Outbound;

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Smtp {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

impl Smtp {
    pub(super) fn new(settings: &EmailSettings, login: &Login, from: &str, setup: &Setup) -> Result<Self, SetupError> {
        let host = settings.smtp_host.as_deref().ok_or("`smtp_host` is missing")?.trim();
        let parameters = || -> Result<_, SetupError> {
            let mut parameters = TlsParameters::builder(host.to_owned());
            if let Some(pem) = setup.extra_authorities()? {
                let authority =
                    Certificate::from_pem(&pem).map_err(|_| "`network.ca_file` holds no PEM certificate")?;
                parameters = parameters.add_root_certificate(authority);
            }
            parameters
                .build()
                .map_err(|error| SetupError::Invalid(format!("cannot set up TLS for SMTP: {}", failure::cause(&error))))
        };
        let tls = match settings.smtp_port {
            EmailSettings::IMPLICIT_TLS_PORT => Tls::Wrapper(parameters()?),
            _ if settings.smtp_starttls => Tls::Required(parameters()?),
            _ => Tls::None,
        };
        let transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host)
            .port(settings.smtp_port)
            .tls(tls)
            .credentials(Credentials::new(login.user.expose().to_owned(), login.password.expose().to_owned()))
            .build();
        let from = from.trim().parse().map_err(|_| "set `from_address` to the address that replies come from")?;
        Ok(Self { transport, from })
    }

    pub async fn send(&self, message: &Outbound) -> Result<(), ChannelError> {
        let mail = self.compose(message).await?;
        let error = match tokio::time::timeout(TIMEOUT, self.transport.send(mail)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => error,
            Err(_) => return Err(ChannelError::Failed(format!("SMTP gave no answer in {} s", TIMEOUT.as_secs()))),
        };
        // The 53x codes are about logging in, which the operator can mend.
        let is_final = error.is_permanent() && error.status().is_some_and(|code| u16::from(code) / 10 != 53);
        let said = format!("SMTP failed: {}", failure::cause(&error));
        Err(if is_final { ChannelError::Refused(said) } else { ChannelError::Failed(said) })
    }

    async fn compose(&self, message: &Outbound) -> Result<Message, ChannelError> {
        let route = &message.route;
        let unfit =
            |error: &dyn std::error::Error| ChannelError::Refused(format!("the mail cannot be written: {error}"));
        let title = one_line(route.title.as_deref().unwrap_or_default());
        let (subject, origin) = match &route.run {
            Some((schedule, _)) => (one_line(schedule), "auto-generated"),
            None if title.to_ascii_lowercase().starts_with("re:") => (title, "auto-replied"),
            None => (format!("Re: {title}"), "auto-replied"),
        };
        let header = |name, value: &str| HeaderValue::new(HeaderName::new_from_ascii_str(name), value.to_owned());
        let mut mail = Message::builder()
            .from(self.from.clone())
            .to(route.to.parse().map_err(|error| unfit(&error))?)
            .subject(subject)
            .message_id(Some(format!("<{}@{}>", message.id, self.from.email.domain())))
            .raw_header(header("Auto-Submitted", origin))
            .raw_header(header("X-Auto-Response-Suppress", "All"));
        if let Some(parent) = bracketed(&route.reply_to) {
            let references = bracketed(&route.thread).map_or(parent.clone(), |first| format!("{first} {parent}"));
            mail = mail.in_reply_to(parent).references(references);
        }
        let text = SinglePart::plain(message.text.clone());
        if message.artifacts.is_empty() {
            return mail.singlepart(text).map_err(|error| unfit(&error));
        }
        let mut parts = MultiPart::mixed().singlepart(text);
        for artifact in &message.artifacts {
            let media_type = ContentType::parse(api::media_type(artifact)).map_err(|error| unfit(&error))?;
            // Base64 always, since any other encoding lets a server change a file's line ends.
            let body = Body::new_with_encoding(artifact_bytes(artifact).await?, ContentTransferEncoding::Base64);
            let body = body.map_err(|_| ChannelError::Refused("a file cannot be encoded".into()))?;
            parts = parts.singlepart(Attachment::new(one_line(&artifact.filename)).body(body, media_type));
        }
        mail.multipart(parts).map_err(|error| unfit(&error))
    }
}

/// A message id from a sender's mail, if it is fit to be written in a header again.
fn bracketed(id: &Option<String>) -> Option<String> {
    let id =
        id.as_deref().filter(|id| id.len() <= 250 && id.chars().all(|c| c.is_ascii_graphic() && !"<>".contains(c)))?;
    Some(format!("<{id}>"))
}
