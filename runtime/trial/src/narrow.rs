//! The grants that a manifest declares, against those that its cases used.

use demiurge_grants::{Capability, Grants, Name, Target};
use serde::Serialize;

/// The use of these cannot be seen in a case. A hook's grant also says when it runs, so a narrower one would guard less.
const KEPT: [Name; 6] = [
    Name::LibUse,
    Name::HistoryTools,
    Name::SecretBind,
    Name::ConversationPrivate,
    Name::ToolObserve,
    Name::ToolRewrite,
];

#[derive(Debug, PartialEq, Serialize)]
pub struct GrantUse {
    pub declared: Capability,
    pub verdict: Verdict,
    /// What would do in its place: itself, something narrower, or nothing.
    pub needed: Vec<Capability>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Used,
    Wider,
    Unused,
    /// Its use cannot be seen from the host, so it is kept.
    Unobservable,
}

/// `used` is what the code did, and `checked` what it only asked about through `ctx.capability`.
pub(crate) fn judge(declared: &[Capability], used: &Grants, checked: &Grants) -> Vec<GrantUse> {
    let exact: Grants = declared.iter().filter(|one| used.iter().any(|act| act == *one)).cloned().collect();
    let judge_one = |declared: &Capability| {
        let mut needed: Vec<Capability> = Vec::new();
        for act in used.iter().filter(|act| opens(declared, act)) {
            let is_widest = !used.iter().any(|other| other != act && opens(declared, other) && other.covers(act));
            if is_widest && (act == declared || !exact.allows(act)) {
                needed.push(writable(declared, act));
            }
        }
        needed.dedup();
        // Any scope satisfies a check of a bare name, so a check alone keeps a grant only if nothing else would.
        let is_met = |check: &Capability| match check.target() {
            Target::Bare => used.holds(check.name()),
            _ => used.allows(check),
        };
        let depends = |check: &Capability| match check.target() {
            Target::Bare => declared.name().implies(check.name()),
            _ => opens(declared, check),
        };
        if checked.iter().any(|check| depends(check) && !is_met(check)) {
            needed = vec![declared.clone()];
        }
        let verdict = match &needed[..] {
            _ if KEPT.contains(&declared.name()) => {
                needed = vec![declared.clone()];
                Verdict::Unobservable
            }
            [] => Verdict::Unused,
            [only] if only == declared => Verdict::Used,
            _ => Verdict::Wider,
        };
        GrantUse { declared: declared.clone(), verdict, needed }
    };
    declared.iter().map(judge_one).collect()
}

fn opens(declared: &Capability, act: &Capability) -> bool {
    declared.covers(act) || (*declared == Capability::bare(Name::NetworkFetch) && act.name() == Name::NetworkFetch)
}

/// A guest chooses its own targets. One that would not read back as itself, like a key with a `*`, narrows nothing.
fn writable(declared: &Capability, act: &Capability) -> Capability {
    if act.to_string().parse().as_ref() == Ok(act) { act.clone() } else { declared.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needed(declared: &[&str], used: &[&str], checked: &[&str]) -> Vec<String> {
        let parse = |list: &[&str]| list.iter().map(|text| text.parse().unwrap()).collect::<Vec<Capability>>();
        let uses = judge(&parse(declared), &Grants::from_iter(parse(used)), &Grants::from_iter(parse(checked)));
        uses.iter().flat_map(|one| &one.needed).map(ToString::to_string).collect()
    }

    #[test]
    fn a_wide_grant_gives_way_to_what_was_used() {
        let declared = ["state.session.read", "tool.call:*", "network.fetch", "state.core.write"];
        let used = ["state.session.read:count", "tool.call:todo", "network.fetch:api.example.test"];
        assert_eq!(needed(&declared, &used, &[]), used);
    }

    #[test]
    fn writing_that_only_reads_becomes_reading_and_inner_folders_fold_away() {
        let used = ["fs.read:workspace/a", "fs.read:workspace/a/b"];
        assert_eq!(needed(&["fs.write"], &used, &[]), ["fs.read:workspace/a"]);
    }

    #[test]
    fn a_check_keeps_a_grant_only_when_no_use_satisfies_it() {
        assert_eq!(needed(&["fs.read"], &[], &["fs.read"]), ["fs.read"]);
        assert_eq!(needed(&["fs.read"], &["fs.read:core/memory"], &["fs.read"]), ["fs.read:core/memory"]);
    }

    #[test]
    fn what_cannot_be_seen_is_kept() {
        assert_eq!(needed(&["lib.use:words", "secret.bind:KEY"], &[], &[]), ["lib.use:words", "secret.bind:KEY"]);
    }

    #[test]
    fn a_key_with_a_star_does_not_become_a_wildcard() {
        let used = Grants::from_iter([Capability::named(Name::StateCoreRead, "a*")]);
        let declared = ["state.core.read:a*".parse().unwrap(), "state.core.read:b*".parse().unwrap()];
        let verdicts: Vec<_> = judge(&declared, &used, &Grants::default()).iter().map(|one| one.verdict).collect();
        assert_eq!(verdicts, [Verdict::Used, Verdict::Unused]);
    }
}
