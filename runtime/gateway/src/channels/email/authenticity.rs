//! Whether the operator's own mail server vouches for a sender's domain, in `Authentication-Results` (RFC 8601).

/// `headers` are in the order of the mail. Only the topmost that bears the server's name counts: the server adds
/// its own above whatever the sender wrote.
pub fn vouches_for<'a>(domain: &str, authserv_id: &str, headers: impl Iterator<Item = &'a str>) -> bool {
    let is_ours = |header: &String| {
        let name = header.split(';').next().and_then(|first| first.split_whitespace().next());
        name.is_some_and(|name| name.eq_ignore_ascii_case(authserv_id.trim()))
    };
    let Some(header) = headers.map(bare).find(is_ours) else { return false };
    header.split(';').skip(1).any(|result| {
        let mut words = result.split_whitespace();
        let proofs = match words.next() {
            Some("dmarc=pass") => vec![format!("header.from={domain}")],
            Some("dkim=pass") => vec![format!("header.d={domain}"), format!("header.i=@{domain}")],
            _ => return false,
        };
        words.any(|word| proofs.iter().any(|proof| proof == word))
    })
}

/// The header in lower case without its comments and quoted strings, which repeat the sender's own words.
fn bare(header: &str) -> String {
    let (mut out, mut depth, mut quoted) = (String::new(), 0_usize, false);
    let mut characters = header.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '"' if depth == 0 => quoted = !quoted,
            '(' if !quoted => depth += 1,
            ')' if !quoted => depth = depth.saturating_sub(1),
            _ if depth == 0 && !quoted => out.push(character.to_ascii_lowercase()),
            _ => {}
        }
    }
    out
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_our_servers_topmost_pass_for_the_senders_domain_counts() {
        for (headers, vouched) in [
            (&["MX.test 1;\r\n spf=fail; DMARC=pass (p=reject) header.from=a.test"][..], true),
            (&["other.test; dkim=fail", "mx.test; dkim=pass header.i=@a.test header.s=k"], true),
            (&["mx.test; dmarc=fail header.from=a.test", "mx.test; dmarc=pass header.from=a.test"], false),
            (&["other.test; dmarc=pass header.from=a.test"], false),
            (&["mx.test; dkim=pass header.d=a.test.evil.test"], false),
            (&["mx.test; spf=pass (x; dmarc=pass header.from=a.test )"], false),
            (&["mx.test; spf=pass smtp.mailfrom=\"; dmarc=pass header.from=a.test \"@evil.test"], false),
            (&[], false),
        ] {
            assert_eq!(super::vouches_for("a.test", "mx.test", headers.iter().copied()), vouched, "{headers:?}");
        }
    }
}
