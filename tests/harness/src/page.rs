//! A page of the manual, followed as a reader would.

use crate::{Home, Running, binary};

fn fits(pattern: &str, line: &str) -> bool {
    let mut parts = pattern.split('…');
    let rest = line.strip_prefix(parts.next().unwrap());
    let rest = parts.fold(rest, |rest, part| Some(rest?.split_once(part)?.1));
    rest.is_some_and(|rest| rest.is_empty() || pattern.ends_with('…'))
}

/// The `sh` blocks of `page` run in one shell, and must succeed unless they say `# fails`. A `text` block lists lines that
/// the commands before it print, in order, with `…` for anything. Any other block is the file named just above it.
pub fn follow_page(home: &mut Home, page: &str) {
    home.env("PATH", format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap()));
    let mut shell = Running::start(&mut home.program("sh"));
    shell.send("exec 2>&1\n");

    let pieces: Vec<&str> = page.split("```").collect();
    let mut printed = String::new();
    for (number, piece) in pieces.chunks_exact(2).enumerate() {
        let (prose, (language, block)) = (piece[0], piece[1].split_once('\n').unwrap());
        let script = match language {
            "text" => {
                let mut lines = printed.lines();
                for pattern in block.lines() {
                    assert!(lines.any(|line| fits(pattern, line)), "`{pattern}` is not in:\n{printed}");
                }
                continue;
            }
            "sh" => block.to_owned(),
            _ => {
                let file = prose.trim_end().strip_suffix("`:").and_then(|text| text.rsplit('`').next());
                format!("cat > {} <<'END'\n{block}END\n", file.expect("a file's name stands above its block"))
            }
        };
        let (before, mark) = (shell.printed().len(), format!("block {number} ended"));
        let expected = if block.contains("# fails") { "failed" } else { "worked" };
        let checked = if language == "sh" { script.trim_end().replace('\n', " &&\n") + "\n" } else { script };
        shell.send(format!("if {{ {checked}}} </dev/null; then echo {mark}: worked; else echo {mark}: failed; fi\n"));
        shell.wait_until(&mark, |shell| shell.printed().contains(&mark));
        printed = shell.printed().split_off(before);
        assert!(printed.contains(&format!("{mark}: {expected}")), "{block}\n{printed}");
    }
}
