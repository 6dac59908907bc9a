//! The policy's decisions, as pure functions: nothing here opens a socket.

use super::*;

fn decide(url: &str, grants: &[&str], private_hosts: &[&str]) -> Result<Reach, Denied> {
    let url = Url::parse(url).unwrap();
    let grants: Grants = grants.iter().map(|grant| grant.parse().unwrap()).collect();
    let private_hosts: Vec<_> = private_hosts.iter().map(|host| HostPattern::parse(host).unwrap()).collect();
    admit(&url, &HostPattern::of(&url).unwrap(), Access::Granted(&grants), &private_hosts)
}

fn missing(capability: &str) -> Result<Reach, Denied> {
    Err(Denied::Missing(capability.parse().unwrap()))
}

#[test]
fn a_named_host_opens_that_host_alone() {
    let grant = ["network.fetch:api.example.com"];
    assert_eq!(decide("https://API.example.com./x", &grant, &[]), Ok(Reach::Public));
    assert_eq!(decide("https://example.com", &grant, &[]), missing("network.fetch:example.com"));
    assert_eq!(decide("https://api.example.com@evil.test:8443", &grant, &[]), missing("network.fetch:evil.test:8443"));
}

#[test]
fn a_bare_grant_opens_no_spelling_of_a_local_address() {
    for host in ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "[::1]", "[::ffff:127.0.0.1]", "LOCALHOST.", "10.1.2.3"]
    {
        assert!(
            matches!(decide(&format!("http://{host}"), &["network.fetch"], &[]), Err(Denied::Missing(_))),
            "{host}"
        );
    }
}

#[test]
fn a_grant_of_localhost_opens_loopback_on_its_port() {
    let grant = ["network.fetch:localhost:8080"];
    for host in ["localhost", "127.0.0.1", "[::1]"] {
        assert_eq!(decide(&format!("http://{host}:8080"), &grant, &[]), Ok(Reach::Private));
        assert!(decide(&format!("http://{host}:8081"), &grant, &[]).is_err());
    }
    assert!(decide("http://10.0.0.1:8080", &grant, &[]).is_err());
}

#[test]
fn no_grant_or_setting_opens_a_link_local_address() {
    for host in ["169.254.7.7", "[fe80::7]", "[::ffff:169.254.7.7]", "0.0.0.0"] {
        let decision = decide(&format!("http://{host}"), &[&format!("network.fetch:{host}")], &[host]);
        assert!(matches!(decision, Err(Denied::ForbiddenAddress { .. })), "{host}");
    }
    let addresses = ["10.0.0.1".parse().unwrap(), "169.254.7.7".parse().unwrap()];
    assert!(matches!(Reach::Private.check("wiki.test", &addresses), Err(Denied::ForbiddenAddress { .. })));
}

#[test]
fn a_name_leads_to_a_private_address_only_where_the_operator_lists_it() {
    let grant = ["network.fetch:wiki.corp.test"];
    assert_eq!(decide("http://wiki.corp.test", &grant, &[]), Ok(Reach::Public));
    assert_eq!(decide("http://wiki.corp.test", &grant, &["*.corp.test"]), Ok(Reach::Private));
    assert_eq!(decide("http://wiki.corp.test", &[], &["*.corp.test"]), missing("network.fetch:wiki.corp.test"));
}

#[test]
fn one_private_address_among_public_ones_denies_the_name_and_says_how_to_allow_it() {
    let addresses = ["8.8.8.8".parse().unwrap(), "192.168.0.9".parse().unwrap()];
    let denial = Reach::Public.check("wiki.test", &addresses).unwrap_err().to_string();
    assert!(denial.contains("192.168.0.9") && denial.contains("`wiki.test` under `network.private_hosts`"), "{denial}");
    assert_eq!(Reach::Private.check("wiki.test", &addresses), Ok(()));
}

#[tokio::test]
async fn the_resolver_of_a_public_pool_hands_out_no_local_address() {
    let refusal = Reach::Public.resolve("localhost".parse().unwrap()).await.err().unwrap();
    assert!(matches!(refusal.downcast_ref(), Some(Denied::PrivateAddress { .. })));
}
