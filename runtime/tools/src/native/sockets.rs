//! The kinds of socket that a confined program may make, as a seccomp filter.
//!
//! Landlock's rules for TCP miss Multipath TCP and SMC, which fall back to it, and a network namespace does not hold
//! vsock or a Unix socket with a path.

use std::collections::BTreeMap;
use std::io;

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM, c_int};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};
use tokio::process::Command;

/// The bits of a socket's type that are not flags.
const TYPE_BITS: c_int = 0xf;
/// On x86-64 each system call has a second number, with this bit, that the same program can use.
const X32_BIT: i64 = 0x4000_0000;

#[derive(Clone, Copy)]
pub(super) struct Sockets {
    pub internet: Internet,
    /// Whether it may make a Unix socket that can be given an address. A connected pair is always allowed.
    pub unix: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Internet {
    All,
    Datagrams,
    None,
}

/// Whether a filter can be made for this processor, and the kernel takes one.
#[allow(unsafe_code)]
pub(super) fn can_filter() -> bool {
    let action = libc::SECCOMP_RET_ERRNO;
    // SAFETY: the call only reads `action`.
    let answer = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action) };
    answer == 0 && TargetArch::try_from(std::env::consts::ARCH).is_ok()
}

impl Sockets {
    #[allow(unsafe_code)]
    pub(super) fn apply(self, command: &mut Command) -> io::Result<()> {
        let filter = self.filter().map_err(io::Error::other)?;
        let enter = move || seccompiler::apply_filter(&filter).map_err(|_| io::ErrorKind::PermissionDenied.into());
        // SAFETY: the closure calls prctl and seccomp, and neither allocates nor locks.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }

    /// Holds this very process to the filter.
    pub(super) fn enter(self) -> io::Result<()> {
        seccompiler::apply_filter(&self.filter().map_err(io::Error::other)?).map_err(io::Error::other)
    }

    /// A call that fits any of its rules is refused, and so is one that is listed with no rule.
    fn filter(self) -> Result<BpfProgram, BackendError> {
        let argument =
            |index, op, value: c_int| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value as u64);
        let other_families = |allowed: &[c_int]| {
            let conditions = allowed.iter().map(|family| argument(0, SeccompCmpOp::Ne, *family));
            SeccompRule::new(conditions.collect::<Result<_, _>>()?)
        };
        let other_types = |family: c_int, allowed: &[c_int]| -> Result<Vec<SeccompRule>, BackendError> {
            let rule = |kind| {
                let is_kind = argument(1, SeccompCmpOp::MaskedEq(TYPE_BITS as u64), kind)?;
                SeccompRule::new(vec![argument(0, SeccompCmpOp::Eq, family)?, is_kind])
            };
            (0..=TYPE_BITS).filter(|kind| !allowed.contains(kind)).map(rule).collect()
        };

        let mut families = vec![AF_NETLINK];
        families.extend(self.unix.then_some(AF_UNIX));
        families.extend([AF_INET, AF_INET6].into_iter().filter(|_| self.internet != Internet::None));
        let (mut socket, mut pair) = (vec![other_families(&families)?], vec![other_families(&[AF_UNIX])?]);
        if self.internet == Internet::Datagrams {
            socket.extend(other_types(AF_INET, &[SOCK_DGRAM])?);
            socket.extend(other_types(AF_INET6, &[SOCK_DGRAM])?);
        }
        if !self.unix {
            // One of a pair for datagrams can still send to any address.
            pair.extend(other_types(AF_UNIX, &[SOCK_STREAM, SOCK_SEQPACKET])?);
        }
        // io_uring makes sockets without the system call.
        let mut calls = BTreeMap::from([
            (libc::SYS_socket, socket),
            (libc::SYS_socketpair, pair),
            (libc::SYS_io_uring_setup, Vec::new()),
        ]);
        if cfg!(target_arch = "x86_64") {
            calls.extend(calls.clone().into_iter().map(|(call, rules)| (call | X32_BIT, rules)));
        }
        let refuse = SeccompAction::Errno(libc::EACCES as u32);
        SeccompFilter::new(calls, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
    }
}
