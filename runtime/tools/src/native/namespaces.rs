//! The namespaces of a confined program: mounts on which only its own folders can be changed, and a network that holds
//! nothing but the host's proxy.
//!
//! Most of this runs between fork and exec, where nothing may allocate or take a lock.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::OnceLock;

use libc::{c_int, c_long};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType,
};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, capabilities, move_into_link_name_space};
use tokio::process::Command;

use super::proxy::ADDRESS;

/// Whether this system lets a program have mounts of its own.
pub(super) fn has_mounts() -> bool {
    static KNOWN: OnceLock<bool> = OnceLock::new();
    is_allowed(&KNOWN, || Namespaces::new(Some(Mounts::new(Vec::new(), Vec::new(), Path::new("/"))?), None)?.try_out())
}

/// Whether this system lets a program have a network of its own.
pub(super) fn has_network() -> bool {
    static KNOWN: OnceLock<bool> = OnceLock::new();
    is_allowed(&KNOWN, || {
        let (_ours, theirs) = UnixDatagram::pair()?;
        Namespaces::new(None, Some(theirs))?.try_out()
    })
}

/// Only trying tells, since AppArmor lets a namespace be made and then refuses its use.
fn is_allowed(known: &OnceLock<bool>, attempt: impl FnOnce() -> io::Result<()>) -> bool {
    known.get().copied().unwrap_or_else(|| match attempt().map_err(|error| error.raw_os_error()) {
        // A passing shortage must not leave programs less confined. Their own start will report it.
        Err(Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE | libc::ECHILD)) => true,
        outcome => *known.get_or_init(|| outcome.is_ok()),
    })
}

/// Makes `command` start with these mounts and, if `is_isolated`, in a network of its own.
pub(super) fn apply(command: &mut Command, mounts: Option<Mounts>, is_isolated: bool) -> io::Result<Option<Handover>> {
    if mounts.is_none() && !is_isolated {
        return Ok(None);
    }
    let (ours, theirs) = is_isolated.then(UnixDatagram::pair).transpose()?.unzip();
    let mut namespaces = Namespaces::new(mounts, theirs)?;
    let has_own_users = namespaces.users.is_some();
    // SAFETY: `enter` only makes system calls, on what was allocated before.
    unsafe { command.pre_exec(move || namespaces.enter()) };
    Ok(ours.map(|channel| Handover { channel, has_own_users }))
}

struct Namespaces {
    /// A host that lacks the privileges for the others gets them in a user namespace.
    users: Option<Users>,
    mounts: Option<Mounts>,
    /// Where a program with a network of its own sends the proxy's socket.
    handover: Option<UnixDatagram>,
}

impl Namespaces {
    fn new(mounts: Option<Mounts>, handover: Option<UnixDatagram>) -> io::Result<Self> {
        let held = capabilities(None)?.effective;
        let is_privileged =
            held.contains(CapabilitySet::SYS_ADMIN) && (handover.is_none() || held.contains(CapabilitySet::NET_ADMIN));
        Ok(Self { users: (!is_privileged).then(|| Users::new(held)).transpose()?, mounts, handover })
    }

    fn try_out(mut self) -> io::Result<()> {
        // SAFETY: as in `apply`.
        outcome_of(unsafe { fork(|| self.enter()) }?)
    }

    fn enter(&mut self) -> io::Result<()> {
        self.users.as_ref().map_or(Ok(()), Users::enter)?;
        self.handover.as_ref().map_or(Ok(()), enter_network)?;
        self.mounts.as_mut().map_or(Ok(()), Mounts::enter)?;
        // What the host itself inherited leads outside. A kernel that lacks this call has no Landlock either.
        // SAFETY: it takes numbers only, and closes nothing before exec.
        unsafe { libc::syscall(libc::SYS_close_range, 3, c_int::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    }
}

/// The ids of a user namespace. Each stands for itself, so the program is the user that it would have been.
struct Users {
    uids: String,
    gids: String,
    /// Root maps every id, or it would lose its way into the workspace's files that others own.
    has_all_ids: bool,
}

impl Users {
    fn new(held: CapabilitySet) -> io::Result<Self> {
        let has_all_ids = held.contains(CapabilitySet::SETUID | CapabilitySet::SETGID);
        let map = |file: &str, own: u32| -> io::Result<String> {
            if !has_all_ids {
                return Ok(format!("{own} {own} 1\n"));
            }
            let range = |line: &str| {
                let mut numbers = line.split_whitespace();
                let (first, count) = (numbers.next()?, numbers.nth(1)?);
                Some(format!("{first} {first} {count}\n"))
            };
            Ok(std::fs::read_to_string(file)?.lines().filter_map(range).collect())
        };
        let uids = map("/proc/self/uid_map", rustix::process::geteuid().as_raw())?;
        let gids = map("/proc/self/gid_map", rustix::process::getegid().as_raw())?;
        Ok(Self { uids, gids, has_all_ids })
    }

    fn enter(&self) -> io::Result<()> {
        let process = rustix::fs::open(c"/proc/self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let write = |name: &CStr, text: &str| -> io::Result<()> {
            let file = rustix::fs::openat(&process, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            Ok(rustix::io::write(file, text.as_bytes()).map(drop)?)
        };
        let write_maps = || write(c"uid_map", &self.uids).and_then(|()| write(c"gid_map", &self.gids));
        if !self.has_all_ids {
            unshare(libc::CLONE_NEWUSER)?;
            return write(c"setgroups", "deny").and_then(|()| write_maps());
        }
        // Only a process that stays outside may map the ids of others. It does so once the pipe is closed.
        let (waiting, signal) = io::pipe()?;
        let from_outside = || {
            // SAFETY: this process never uses or drops its copy of `signal`.
            unsafe { libc::close(signal.as_raw_fd()) };
            rustix::io::retry_on_intr(|| rustix::io::read(&waiting, &mut [0_u8; 1]))?;
            write_maps()
        };
        // SAFETY: the closure only makes system calls.
        let helper = unsafe { fork(from_outside) }?;
        let entered = unshare(libc::CLONE_NEWUSER);
        drop(signal);
        entered.and(outcome_of(helper))
    }
}

/// The host's files, read-only but for some folders. Landlock does not govern modes, owners, times or extended
/// attributes, and a read-only mount does. The program is left without the privilege to change a mount, and in a user
/// namespace that it makes itself the kernel locks them.
pub(super) struct Mounts {
    is_root_writable: bool,
    /// Outer ones first. Each differs from the one that it lies in.
    layers: Vec<Layer>,
    cwd: CString,
}

struct Layer {
    path: CString,
    is_writable: bool,
    tree: Option<OwnedFd>,
}

impl Mounts {
    /// Takes real paths. A `closed` folder is read-only even inside a `writable` one.
    pub(super) fn new(writable: Vec<PathBuf>, closed: Vec<PathBuf>, cwd: &Path) -> io::Result<Self> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let is_root_writable = writable.iter().any(|path| path.parent().is_none());
        let writable = writable.into_iter().map(|path| (path, true));
        let mut wanted: Vec<_> = writable.chain(closed.into_iter().map(|path| (path, false))).collect();
        wanted.sort();
        let mut kept: Vec<(PathBuf, bool)> = Vec::new();
        for (path, is_writable) in wanted {
            let outer = kept.iter().rfind(|(outer, _)| path.starts_with(outer));
            if outer.map_or(is_root_writable, |(_, is_writable)| *is_writable) != is_writable {
                kept.push((path, is_writable));
            }
        }
        let layers = kept
            .iter()
            .map(|(path, is_writable)| Ok(Layer { path: text(path)?, is_writable: *is_writable, tree: None }));
        Ok(Self { is_root_writable, layers: layers.collect::<io::Result<_>>()?, cwd: text(cwd)? })
    }

    fn enter(&mut self) -> io::Result<()> {
        unshare(libc::CLONE_NEWNS)?;
        // Nothing that is mounted here reaches the host, and nothing that the host mounts later arrives writable.
        // SAFETY: the path is a C string, and the other pointers may be null for a change of propagation.
        checked(unsafe { libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()) })?;
        // The copies are taken first, so that each keeps what the host mounted read-only in it, and only that.
        for layer in &mut self.layers {
            layer.tree = Some(copy_tree(place(&layer.path)?)?);
        }
        if !self.is_root_writable {
            make_read_only(place(c"/")?)?;
        }
        for layer in &mut self.layers {
            let tree = layer.tree.take().ok_or(io::ErrorKind::NotFound)?;
            if !layer.is_writable {
                make_read_only(&tree)?;
            }
            attach(tree, place(&layer.path)?)?;
        }
        // The working folder and an empty input were opened before, and would lead to the mounts as they were.
        rustix::process::chdir(self.cwd.as_c_str())?;
        if FileType::from_raw_mode(rustix::fs::fstat(rustix::stdio::stdin())?.st_mode) == FileType::CharacterDevice {
            rustix::stdio::dup2_stdin(rustix::fs::open(
                c"/dev/null",
                OFlags::RDONLY | OFlags::CLOEXEC,
                Mode::empty(),
            )?)?;
        }
        Ok(())
    }
}

/// Follows no link, since another command may have put one on the path after it was resolved.
fn place(path: &CStr) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn copy_tree(place: OwnedFd) -> io::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE as c_int | libc::O_CLOEXEC | libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the path is a C string, and the result is a new descriptor that nothing else owns.
    unsafe {
        let tree = checked(libc::syscall(libc::SYS_open_tree, place.as_raw_fd(), c"".as_ptr(), flags))?;
        Ok(OwnedFd::from_raw_fd(tree as RawFd))
    }
}

fn make_read_only(tree: impl AsFd) -> io::Result<()> {
    let (tree, flags) = (tree.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the path is a C string, and `change` has the size that is given.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &raw const change, size_of_val(&change))
    };
    checked(result).map(drop)
}

fn attach(tree: OwnedFd, place: OwnedFd) -> io::Result<()> {
    let (from, to, empty) = (tree.as_raw_fd(), place.as_raw_fd(), c"".as_ptr());
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: both paths are C strings.
    checked(unsafe { libc::syscall(libc::SYS_move_mount, from, empty, to, empty, flags) }).map(drop)
}

/// A socket stays in the network where it was made, so the host can listen in there from outside.
fn enter_network(handover: &UnixDatagram) -> io::Result<()> {
    unshare(libc::CLONE_NEWNET)?;
    let listener = tcp_socket(ADDRESS.into())?;
    // SAFETY: an `ifreq` of zeroes is valid, and the ioctl only reads it.
    unsafe {
        let mut loopback: libc::ifreq = std::mem::zeroed();
        loopback.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
        loopback.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        checked(libc::ioctl(listener.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const loopback))?;
    }
    rustix::net::bind(&listener, &ADDRESS)?;
    rustix::net::listen(&listener, libc::SOMAXCONN)?;
    let open = |path: &CStr| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    send(handover, &[listener.as_fd(), open(c"/proc/self/ns/net")?.as_fd()])
}

/// What a program sends before it starts, for the host to serve its network.
pub(super) struct Handover {
    channel: UnixDatagram,
    has_own_users: bool,
}

impl Handover {
    /// Call it once the program has started.
    pub(super) fn receive(self) -> io::Result<(TcpListener, Network)> {
        let [listener, namespace] = receive(&self.channel)?;
        // SAFETY: the ioctl takes no argument, and its result is a new descriptor that nothing else owns.
        let owner = || unsafe {
            checked(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))
                .map(|users| OwnedFd::from_raw_fd(users as RawFd))
        };
        let users = self.has_own_users.then(owner).transpose()?;
        Ok((listener.into(), Network { namespace, users }))
    }
}

/// A program's network, as the host reaches into it.
pub(super) struct Network {
    namespace: OwnedFd,
    users: Option<OwnedFd>,
}

impl Network {
    /// A socket in there, with which to connect to `address`. A process with threads cannot enter a user namespace, so
    /// a short-lived one makes the socket. This blocks until it has.
    pub(super) fn socket(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let from_inside = || {
            if let Some(users) = &self.users {
                move_into_link_name_space(users.as_fd(), Some(LinkNameSpaceType::User))?;
            }
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            send(&theirs, &[tcp_socket(address)?.as_fd()])
        };
        // SAFETY: the closure only makes system calls.
        outcome_of(unsafe { fork(from_inside) }?)?;
        receive(&ours).map(|[socket]| socket)
    }
}

fn tcp_socket(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

fn send(channel: &UnixDatagram, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut message = SendAncillaryBuffer::new(&mut space);
    message.push(SendAncillaryMessage::ScmRights(descriptors));
    Ok(rustix::net::sendmsg(channel, &[IoSlice::new(&[0])], &mut message, SendFlags::empty()).map(drop)?)
}

fn receive<const N: usize>(channel: &UnixDatagram) -> io::Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut message = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    rustix::net::recvmsg(channel, &mut [IoSliceMut::new(&mut [0])], &mut message, flags)?;
    let descriptors: Vec<_> = match message.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    // The kernel leaves out those for which this process has no room.
    descriptors.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))
}

fn unshare(namespace: c_int) -> io::Result<()> {
    // SAFETY: no caller passes `CLONE_FILES`, which is the flag that could take descriptors from their owners.
    checked(unsafe { libc::unshare(namespace) }).map(drop)
}

/// Runs `work` in a copy of this process, which ends with the number of its error.
///
/// # Safety
///
/// `work` must not allocate, take a lock or panic.
unsafe fn fork(work: impl FnOnce() -> io::Result<()>) -> io::Result<libc::pid_t> {
    // SAFETY: the copy runs nothing but `work`.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => libc::_exit(work().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0)),
            copy => Ok(copy),
        }
    }
}

/// Waits for a process that [`fork`] made. One that was killed has met a filter on its system calls.
fn outcome_of(process: libc::pid_t) -> io::Result<()> {
    let process = rustix::process::Pid::from_raw(process).ok_or(io::ErrorKind::InvalidInput)?;
    let ended =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(process), rustix::process::WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()).unwrap_or(libc::EPERM) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    Some(result.into()).filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}
