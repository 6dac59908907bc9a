//! How much memory this process may use, by the machine and by its control group.

use std::fs;
use std::path::Path;

/// `None` where neither can be read, as on systems other than Linux.
pub(super) fn memory() -> Option<usize> {
    memory_under(Path::new("/"))
}

fn memory_under(root: &Path) -> Option<usize> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let total = read("proc/meminfo".as_ref()).lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok()?.checked_mul(1024)
    });
    let groups = read("proc/self/cgroup".as_ref());
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        // A group is also held to the limits of those above it. No limit reads as `max`.
        let limit = |group: &Path| read(&Path::new(mount).join(group).join(file)).trim().parse::<usize>().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.chain(total).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_the_machine_and_the_groups_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
            memory_under(root.path())
        };
        assert_eq!(write("proc/self/cgroup", "4:memory:/old\n0::/a/b\n"), None);
        assert_eq!(write("proc/meminfo", "MemTotal:       8 kB\nMemFree: 1 kB\n"), Some(8192));
        assert_eq!(write("sys/fs/cgroup/a/b/memory.max", "max\n"), Some(8192));
        assert_eq!(write("sys/fs/cgroup/a/memory.max", "4096\n"), Some(4096));
        assert_eq!(write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2048\n"), Some(2048));
    }
}
