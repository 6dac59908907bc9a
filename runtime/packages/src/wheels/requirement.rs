//! A PEP 508 requirement, from an operator or from a stranger's wheel.

use pep508_rs::pep440_rs::VersionSpecifiers;
use pep508_rs::{PackageName, Pep508Error, VersionOrUrl};
use url::Url;

pub(super) type Requirement = pep508_rs::Requirement<Url>;

/// pep508_rs takes time with the square of a list of versions.
const MOST_BYTES: usize = 4 << 10;
/// pep508_rs recurses into brackets, and its work can double with each pair of conditions.
const MOST_CONDITIONS: usize = 40;

pub(super) fn parse(text: &str) -> Result<Requirement, String> {
    if text.len() > MOST_BYTES {
        return Err(format!("it is past the limit of {} KiB", MOST_BYTES >> 10));
    }
    if text.matches('(').count().max(text.matches(['"', '\'']).count() / 2) > MOST_CONDITIONS {
        return Err(format!("it is past the limit of {MOST_CONDITIONS} conditions"));
    }
    refuse_what_panics(text)?;
    text.parse().map_err(|error: Pep508Error<Url>| error.message.to_string())
}

/// The versions that it admits. An empty list admits all.
pub(super) fn range_of(requirement: &Requirement) -> VersionSpecifiers {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) => range.clone(),
        _ => VersionSpecifiers::empty(),
    }
}

pub(super) fn has_url(requirement: &Requirement) -> bool {
    matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_)))
}

/// Whether the library is part of every guest already.
pub(super) fn comes_with_guest(name: &PackageName) -> bool {
    name.as_ref() == "pyyaml"
}

/// pep508_rs panics on these mistakes. Catching that would not do: it can leave the library's global lock poisoned.
fn refuse_what_panics(text: &str) -> Result<(), String> {
    let names = text.split([';', '@', '(', '<', '>', '=', '!', '~']).next().unwrap_or_default();
    let mut names = names.split(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c));
    if let Some(name) = names.find(|name| name.ends_with(['.', '-', '_'])) {
        return Err(format!("the name `{name}` does not end with a letter or a digit"));
    }
    let Some((_, conditions)) = text.split_once(';') else { return Ok(()) };
    if let Some(foreign) = conditions.chars().find(|c| !c.is_ascii() && !c.is_whitespace()) {
        return Err(format!("its conditions hold {foreign:?}, which is not ASCII"));
    }
    let versions = ["'", "\"", "python_version", "python_full_version", "implementation_version"];
    let is_version = |operand: &str| versions.iter().any(|start| operand.trim_start().starts_with(start));
    if !conditions.split("~=").skip(1).all(is_version) {
        return Err("`~=` compares only versions".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_library_cannot_take_is_refused_with_the_cause() {
        let nested = format!("a; {}os_name == 'x'{}", "(".repeat(1_000), ")".repeat(1_000));
        let listed = |versions| format!("a; python_version in '{}'", "3.14 ".repeat(versions));
        for (text, cause) in [
            ("a->=1", "`a-` does not end"),
            ("a_ ; os_name == 'x'", "`a_` does not end"),
            ("a[b,c.]", "`c.` does not end"),
            ("a-é", "`a-` does not end"),
            ("a; os_name == 'x' é", "'é', which is not ASCII"),
            ("a; 'x' ~= os_name", "only versions"),
            (&nested, "40 conditions"),
            (&listed(1_000_000), "4 KiB"),
        ] {
            let said = parse(text).unwrap_err();
            assert!(said.contains(cause), "{text:.40}: {said}");
        }
        parse(&listed(810)).unwrap();
        parse("a.b_c[d-e, f] (~=1.0) ;\u{a0}extra == 'g' or os_name == 'x_' or python_version ~= '3.9'").unwrap();
    }

    #[test]
    fn no_comparison_panics() {
        let names = "extra os_name os.name platform_version python_version python_full_version implementation_version";
        let values = ["", "x", "0", "3", "3.0", "3.0.0", "3.*", "3.9 4", "1!3.9a1+b", "3.18446744073709551615"];
        let quoted = values.map(|value| format!("'{value}'"));
        let operands: Vec<_> = names.split(' ').chain(quoted.iter().map(String::as_str)).collect();
        for operator in ["<", "<=", "==", "===", "!=", ">=", ">", "~=", "in", "not in"] {
            for (left, right) in operands.iter().flat_map(|left| operands.iter().map(move |right| (left, right))) {
                let text = format!("a; {left} {operator} {right}");
                let written = parse(&text).map(|requirement| requirement.to_string());
                assert!(written.is_ok() || matches!(operator, "===" | "~="), "{text}: {written:?}");
            }
        }
    }

    #[test]
    fn no_stray_character_panics() {
        for whole in ["a[b, c] (>=1.0, <2) ; (os_name == 'x' or '3' < python_version) and extra != 'y'", "a @ b:c ; "] {
            for at in 0..=whole.len() {
                for stray in "é€🦀\u{a0}\0\n-_.,;@~='\"()[]".chars() {
                    let text = format!("{}{stray}{}", &whole[..at], &whole[at..]);
                    assert!(parse(&text).is_err() || !"é€🦀".contains(stray) || text.contains('@'), "{text}");
                }
            }
        }
    }
}
