//! The guard is a pure function: no command in this file is ever run.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Verdict, judge};

fn verdict(command: &str) -> Verdict {
    judge(command, &|path| !path.starts_with(['/', '.']) || path == ".")
}

#[test]
fn plain_reading_needs_no_prompt() {
    for command in [
        "ls",
        "ls -la src",
        "pwd && ls .",
        "cat 'a file.txt' | grep -n '/end$' | head -n 5",
        "head -20 说明.md 2>/dev/null",
        "wc -l a b 2>&1\necho \"done; really\"",
        "grep -e .x notes",
        "date +%F",
        "echo '$(not run)' \\$HOME",
    ] {
        assert!(matches!(verdict(command), Verdict::Harmless(_)), "{command}: {:?}", verdict(command));
    }
}

#[test]
fn a_harmless_command_runs_as_the_guard_read_it() {
    let rewritten = Verdict::Harmless("echo 'a b' '$x' 2>&1 | wc -c".to_owned());
    assert_eq!(verdict("echo \"a b\" \\$x 2>&1|wc -c # ; touch x"), rewritten);
}

#[test]
fn anything_that_writes_runs_code_or_expands_needs_a_prompt() {
    for command in [
        "",
        "git status",
        "cargo test",
        "./ls",
        "PATH=. ls",
        "ls > out",
        "cat < notes",
        "ls &",
        "ls; touch x",
        "ls\ntouch x",
        "echo $(touch x)",
        "echo \"`touch x`\"",
        "echo $HOME",
        "echo $[1+1]",
        "echo $'\\x41'",
        "cat <(ls)",
        "cat *",
        "cat {a,b}",
        "cat ~/notes",
        "cat ~99999999999999999999",
        "echo ${a:-~99999999999999999999} a:~99999999999999999999 ${99999999999999999999}",
        "cat .env",
        "cat '.e'nv",
        "cat /etc/hosts",
        "grep -e x .env",
        "grep -r key .",
        "grep -f patterns notes",
        "grep .env -e x",
        "sort -o out notes",
        "sort --compress-program=sh notes",
        "uniq in out",
        "date 01010000",
        "cat <<EOF\nx\nEOF",
        "echo 'unfinished",
        "cd /; ls",
        "ｌｓ",
    ] {
        assert!(matches!(verdict(command), Verdict::Prompt(_)), "{command}: {:?}", verdict(command));
    }
}

#[test]
fn wrecking_the_machine_is_blocked() {
    for command in [
        "rm -rf /",
        "sudo /bin/rm -fr --no-preserve-root /*",
        "cd x && rm -r \"$HOME\"/",
        "if true; then rm --recursive ~; fi",
        "echo \"$(rm -rf /usr)\"",
        "bash -lc 'rm -rf /'",
        "eval rm -rf /etc",
        "chmod -R 777 /",
        "dd if=/dev/zero of=/dev/sda",
        "cat x > /dev/nvme0n1",
        "mkfs.ext4 /dev/sdb1",
        "sudo reboot",
        "kill -9 -1",
        ":(){ :|:& };:",
    ] {
        assert!(matches!(verdict(command), Verdict::Blocked(_)), "{command}: {:?}", verdict(command));
    }
}

#[test]
fn ordinary_work_that_looks_alike_is_not_blocked() {
    for command in [
        "rm -rf build",
        "rm -rf ./*",
        "rm -rf /tmp/build",
        "echo 'rm -rf /'",
        "git commit -m reboot",
        "command -v reboot",
        "kill -1 42",
        "cat > notes <<EOF\nreboot\nEOF",
    ] {
        assert!(!matches!(verdict(command), Verdict::Blocked(_)), "{command}");
    }
}

#[test]
fn deep_nesting_neither_overflows_the_stack_nor_stalls() {
    let small_stack = std::thread::Builder::new().stack_size(512 * 1024);
    let check = || {
        for opener in
            ["(", "$(", "$((", "${a:-", "$[", "{ ", "\"$(", "`", "eval ", "if ", "[[ ! ", "@(", "<(", "a[", "<<"]
        {
            for closer in ["", ")", "))", "}", "]", ")\""] {
                for depth in [2, 4, 5, 31, 32, 10_000] {
                    let command = format!("x {}y{}", opener.repeat(depth), closer.repeat(depth));
                    assert!(matches!(verdict(&command), Verdict::Prompt(_)));
                }
            }
        }
    };
    small_stack.spawn(check).unwrap().join().unwrap();
}

const FRAGMENTS: &[&str] = &[
    "echo ",
    "cat ",
    "eval ",
    "sh -c ",
    " ",
    " ",
    "\n",
    "\t",
    "'",
    "\"",
    "`",
    "\\",
    "$",
    "$(",
    "$((",
    "${",
    "$[",
    "$'",
    "(",
    ")",
    "))",
    "{",
    "}",
    "[",
    "]",
    "<",
    ">",
    "<<",
    "<<-",
    "|",
    "&",
    ";",
    "#",
    "~",
    "~+",
    "~-",
    "*",
    "!",
    "@",
    "=",
    ":",
    ":-",
    "/",
    "-",
    "2",
    "a",
    "字",
    "\0",
    "99999999999999999999",
    "\\\n",
    "2>&1",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_panics_the_guard_and_a_rewrite_is_stable(parts in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..14)) {
        for command in [parts.concat(), format!("echo {}", parts.concat())] {
            if let Verdict::Harmless(script) = verdict(&command)
                && let Verdict::Harmless(again) = verdict(&script)
            {
                prop_assert_eq!(script, again);
            }
        }
    }
}
