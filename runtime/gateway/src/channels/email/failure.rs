//! Why IMAP or SMTP failed, in words for the log. The libraries' own hold Rust's debug text.

use std::error::Error;
use std::io;

use async_imap::error::Error as ImapError;
use tokio_rustls::rustls::{CertificateError, Error as TlsError};

use super::one_line;

pub(super) fn cause(error: &(dyn Error + 'static)) -> String {
    let words = match error.downcast_ref::<ImapError>() {
        Some(ImapError::No(answer) | ImapError::Bad(answer)) => servers_words(answer),
        Some(ImapError::Io(error)) => return cause(error),
        Some(ImapError::ConnectionLost) => "the server closed the connection".into(),
        Some(ImapError::Validate(_)) => "the user name, the password or the mailbox holds a line break".into(),
        Some(_) => NOT_IMAP.into(),
        None => match (tls_error(error), error.downcast_ref::<io::Error>().map(io::Error::kind)) {
            (Some(error), _) => tls_cause(error).into(),
            (None, Some(io::ErrorKind::UnexpectedEof)) => "the server closed the connection".into(),
            // This is how async-imap reports an answer that it cannot parse, and it quotes all of it, mail included.
            (None, Some(io::ErrorKind::Other)) => NOT_IMAP.into(),
            (None, _) => error.to_string(),
        },
    };
    one_line(&words)
}

const NOT_IMAP: &str = "the server's answer is not valid IMAP; check `imap_host` and `imap_port`";

/// async-imap keeps a refusal only as the debug text of its parts, of which the server's sentence is the last.
fn servers_words(answer: &str) -> String {
    let start = ["info: Some(\"", "information: Some(\""].into_iter().find_map(|field| answer.split_once(field));
    match start.and_then(|(_, rest)| rest.rsplit_once('"')) {
        Some((words, _)) => format!("the server said: {}", words.replace("\\\"", "\"").replace("\\\\", "\\")),
        None => "the server refused, and gave no reason".into(),
    }
}

fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a TlsError> {
    // The source of an `io::Error` skips the error that it wraps.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    error.downcast_ref().or_else(|| tls_error(wrapped.map(|inner| inner as &(dyn Error + 'static)).or(error.source())?))
}

fn tls_cause(error: &TlsError) -> &'static str {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
    match error {
        TlsError::InvalidCertificate(Expired | ExpiredContext { .. }) => "the server's certificate has expired",
        TlsError::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "the server's certificate is for another host name"
        }
        TlsError::InvalidCertificate(_) => {
            "the server's certificate is not trusted; name its authority in `network.ca_file`"
        }
        TlsError::InvalidMessage(_) => "the server does not speak TLS on this port",
        _ => "no TLS connection could be agreed with the server",
    }
}
