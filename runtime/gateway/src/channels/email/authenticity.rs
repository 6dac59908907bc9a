//! Whether the operator's own mail server vouches for a sender's domain, in `Authentication-Results` (RFC 8601).
//!
//! A server adds its headers above the sender's, and nothing marks where they end. A sender can write any header,
//! also one in the server's name, so all that is certain is that the topmost one in that name is the server's.

use std::net::IpAddr;

/// `headers` are the names and values of all the mail's headers, in order.
pub fn vouches_for(domain: &str, authserv_id: &str, headers: &[(&str, &str)]) -> bool {
    let mut judged: Vec<String> = Vec::new();
    for header in servers_run(authserv_id, headers) {
        let results: Vec<_> = header.split(';').skip(1).filter_map(|result| result.trim().split_once('=')).collect();
        // A server gives each verdict once, so a second one is the sender's. DMARC's takes in that of DKIM.
        if results.iter().any(|(method, _)| judged.iter().any(|earlier| earlier == method)) {
            return false;
        }
        if results.iter().any(|(method, rest)| proves(domain, method, rest)) {
            return true;
        }
        if results.iter().any(|(method, rest)| *method == "dmarc" && rest.starts_with("fail")) {
            return false;
        }
        let verdicts = ["dkim", "dmarc"].into_iter().filter(|name| results.iter().any(|(method, _)| method == name));
        judged.extend(verdicts.map(String::from));
    }
    false
}

/// The topmost header in the server's name, and those right below it that the server wrote too.
fn servers_run(authserv_id: &str, headers: &[(&str, &str)]) -> Vec<String> {
    let results =
        |(name, value): &(&str, &str)| name.eq_ignore_ascii_case("authentication-results").then(|| bare(value));
    let mut all = headers.iter().enumerate().filter_map(|(index, header)| Some((index, results(header)?)));
    // Exchange's header opens with a verdict in place of a name, and whatever is below it came from outside.
    let first = all.find(|(_, header)| author(header).contains('=') || is_named(authserv_id, author(header)));
    let Some((start, first)) = first.filter(|(_, header)| !author(header).contains('=')) else { return Vec::new() };
    // Gmail and OpenDKIM write below the `Received` that records the mail's arrival, so the very next header may be
    // the sender's. A server that writes above it, as Fastmail does, has that `Received` to end its run.
    let records_arrival = |(name, value): &(&str, &str)| name.eq_ignore_ascii_case("received") && !is_internal(value);
    if headers[..start].iter().any(records_arrival) {
        return vec![first];
    }
    headers[start..].iter().map_while(results).take_while(|header| author(header) == author(&first)).collect()
}

fn author(header: &str) -> &str {
    header.split(';').next().and_then(|first| first.split_whitespace().next()).unwrap_or_default()
}

/// `*.example.org` is for a provider whose servers each go by a name of their own.
fn is_named(authserv_id: &str, author: &str) -> bool {
    let wanted = authserv_id.trim().to_ascii_lowercase();
    wanted.strip_prefix('*').map_or(author == wanted, |ending| author.ends_with(ending))
}

/// Whether a `Received` header plainly records a step within the receiving system.
fn is_internal(received: &str) -> bool {
    let (clauses, whole) = (bare(received), received.to_ascii_lowercase().replace("ipv6:", " "));
    let words: Vec<_> = clauses.split_whitespace().collect();
    let protocols: Vec<_> = words.windows(2).filter(|pair| pair[0] == "with").map(|pair| pair[1]).collect();
    let is_delivery = !protocols.is_empty() && protocols.iter().all(|protocol| protocol.starts_with("lmtp"));
    let parts = whole.split(|c: char| !c.is_ascii_alphanumeric() && !".:".contains(c));
    let address = |part: &str| part.parse().ok().or_else(|| part.rsplit_once(':')?.0.parse().ok());
    let addresses: Vec<IpAddr> = parts.filter_map(address).collect();
    let is_private = |address: &IpAddr| match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    };
    is_delivery || !addresses.is_empty() && addresses.iter().all(is_private)
}

/// `rest` is what follows `method=` in one result.
fn proves(domain: &str, method: &str, rest: &str) -> bool {
    let properties: &[&str] = match method {
        "dmarc" => &["header.from"],
        "dkim" => &["header.d", "header.i"],
        _ => return false,
    };
    let mut words = rest.split_whitespace();
    words.next() == Some("pass")
        && words.filter_map(|word| word.split_once('=')).any(|(property, value)| {
            properties.contains(&property) && value.trim_matches(['<', '>']).rsplit('@').next() == Some(domain)
        })
}

/// The header in lower case. Comments and quoted strings repeat the sender's own words, so the first are left out,
/// and the second keep nothing that could start another word or result.
fn bare(header: &str) -> String {
    let (mut out, mut depth, mut quoted) = (String::new(), 0_usize, false);
    let mut characters = header.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '"' if depth == 0 => quoted = !quoted,
            '(' if !quoted => depth += 1,
            ')' if !quoted => {
                depth = depth.saturating_sub(1);
                out.push(' ');
            }
            _ if depth > 0 => {}
            _ if quoted && !character.is_ascii_alphanumeric() && !".-@".contains(character) => out.push('_'),
            _ => out.push(character.to_ascii_lowercase()),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    const DMARC: &str = "mx.test; dmarc=pass header.from=a.test";
    const DKIM: &str = "mx.test; dkim=pass header.d=a.test";
    const SPF: &str = "mx.test; spf=pass smtp.mailfrom=evil.test";
    const ARRIVAL: &str = "Received: from out.test (out.test [203.0.113.5]) by mx.test with ESMTPS";

    /// A line that does not start with `Received` or `X-` is an `Authentication-Results`.
    fn vouches(authserv_id: &str, lines: &[&str]) -> bool {
        let named = |line: &&str| line.starts_with("Received") || line.starts_with("X-");
        let headers = lines.iter().map(|line| match line.split_once(':') {
            Some(header) if named(line) => header,
            _ => ("Authentication-Results", *line),
        });
        super::vouches_for("a.test", authserv_id, &headers.collect::<Vec<_>>())
    }

    #[test]
    fn a_pass_anywhere_in_the_servers_run_counts() {
        let delivery = "Received: from mx.test ([203.0.113.1]) by store.test with LMTPA";
        let filter = "Received: from localhost (localhost [127.0.0.1]) by mx.test with ESMTP; 9 Nov 2026 11:11:13";
        for lines in [
            &["MX.test 1;\r\n spf=fail; DMARC=pass(p=reject) header.from=a.test"][..],
            &["other.test; dkim=fail", "mx.test; dkim=pass header.i=@a.test header.s=k"],
            &["mx.test; dmarc=pass header.from=<ann@a.test>"],
            &["\"mx.test\"; dkim=pass header.d=\"a.test\""],
            &[delivery, filter, "mx.test; x-csa=none", "mx.test; arc=none", DMARC, ARRIVAL],
            &["mx.test; dmarc=none header.from=a.test", SPF, DKIM, ARRIVAL],
            &[ARRIVAL, "Received-SPF: pass", DMARC],
        ] {
            assert!(vouches("mx.test", lines), "{lines:?}");
        }
        assert!(vouches("*.mx.test", &["in-4.mx.test; arc=none", &format!("in-4.{DMARC}"), ARRIVAL]));
    }

    #[test]
    fn nothing_that_the_sender_could_have_written_counts() {
        let disguised = "Received: from [127.0.0.1] (with LMTP [IPv6:2001:db8::1]) by mx.test with ESMTP";
        for lines in [
            &["mx.test; dmarc=fail header.from=a.test", DMARC][..],
            &["mx.test; dmarc=fail header.from=a.test", DKIM],
            &["mx.test; dkim=none", DKIM],
            &[SPF, ARRIVAL, DMARC],
            &[SPF, "X-Spam: no", DMARC],
            &[SPF, "other.test; none", DMARC],
            &[ARRIVAL, SPF, DMARC, ARRIVAL],
            &[disguised, SPF, DMARC, ARRIVAL],
            &["Received: from out.test by mx.test", SPF, DKIM],
            &["spf=fail smtp.mailfrom=a.test; dmarc=fail header.from=a.test", DMARC],
            &["other.test; dmarc=pass header.from=a.test"],
            &["mx.test; dkim=pass header.d=a.test.evil.test"],
            &["mx.test; dkim=pass header.i=\"@a.test \"@evil.test"],
            &["mx.test; spf=pass (x; dmarc=pass header.from=a.test )"],
            &["mx.test; spf=pass smtp.mailfrom=\"; dmarc=pass header.from=a.test \"@evil.test"],
            &[],
        ] {
            assert!(!vouches("mx.test", lines), "{lines:?}");
        }
        assert!(!vouches("*.mx.test", &["in-4.mx.test; arc=none", &format!("in-5.{DMARC}")]));
        assert!(!vouches("*.mx.test", &[&format!("evil{DMARC}")]));
    }
}
