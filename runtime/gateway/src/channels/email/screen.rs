//! Whether a mail is to be answered.

use mail_parser::Message;

use super::authenticity::vouches_for;

pub struct Screen {
    pub own_address: String,
    pub allowed: Vec<String>,
    pub authserv_id: Option<String>,
    pub trusts_from: bool,
}

impl Screen {
    /// The sender's address, or what the mail is instead. It needs the headers only.
    pub fn sender(&self, mail: &Message<'_>) -> Result<String, String> {
        // A value that is not UTF-8 still counts as there, so that it cannot make way for one below it.
        let raw = |start: u32, end: u32| mail.raw_message().get(start as usize..end as usize).unwrap_or_default();
        let values = mail.headers().iter().map(|header| raw(header.offset_start, header.offset_end));
        let values: Vec<_> = values.map(String::from_utf8_lossy).collect();
        let headers: Vec<_> =
            mail.headers().iter().zip(&values).map(|(one, value)| (one.name(), value.trim())).collect();

        let authors: Vec<_> = mail.from().into_iter().flat_map(|from| from.iter()).collect();
        let address = match (&authors[..], named(&headers, "from").count()) {
            ([author], 1) => author.address().unwrap_or_default().to_lowercase(),
            _ => return Err("a mail that does not name one author".into()),
        };
        if address == self.own_address || is_automatic(&headers) {
            return Err(format!("an automatic mail from {address}"));
        }
        if !self.allowed.contains(&address) {
            return Err(address);
        }
        let domain = address.rsplit('@').next().unwrap_or_default();
        match &self.authserv_id {
            Some(server) if vouches_for(domain, server, &headers) => Ok(address),
            Some(server) => Err(format!("a mail from {address} that passed neither DMARC nor DKIM at {server}")),
            None if self.trusts_from => Ok(address),
            None => Err(format!("a mail from {address}, since no `authserv_id` is set to prove it")),
        }
    }
}

fn named<'a>(headers: &'a [(&str, &str)], name: &'a str) -> impl Iterator<Item = &'a str> {
    headers.iter().filter(move |(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
}

/// Out-of-office replies, bounces and lists (RFC 3834): an answer to one could start a loop.
fn is_automatic(headers: &[(&str, &str)]) -> bool {
    let has = |name, test: fn(&str) -> bool| named(headers, name).any(|value| test(&value.to_ascii_lowercase()));
    has("auto-submitted", |value| value.split([';', ' ', '(']).next() != Some("no"))
        || has("precedence", |value| ["bulk", "junk", "list", "auto_reply"].contains(&value))
        || has("return-path", |value| value == "<>")
        || has("content-type", |value| value.starts_with("multipart/report"))
        || ["list-id", "x-autoreply", "x-autorespond"].into_iter().any(|name| has(name, |_| true))
}
